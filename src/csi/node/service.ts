import { isAbsolute, resolve } from "node:path";
import * as z from "zod/mini";
import { Failure, invalid } from "../../base/failure.ts";
import type { KeyedMutex } from "../../base/keyed-mutex.ts";
import { clean, excerpt } from "../../base/text.ts";
import { isAnotherDisk } from "../../host/device-links.ts";
import { deviceAt, sizeOf, waitForSize, type Device } from "../../host/devices.ts";
import { growMounted } from "../../host/file-systems.ts";
import { GLUSTER_FS_TYPE } from "../../host/gluster.ts";
import { DISK_GONE, explain, faultOf } from "../../host/health.ts";
import { MountTable, type Mount } from "../../host/mount-table.ts";
import { rawDeviceOf, unbind } from "../../host/mounts.ts";
import { canonical } from "../../host/paths.ts";
import { usageOf } from "../../host/usage.ts";
import { Range, Text } from "../requests.ts";
import { constant, handler, volumeHandler, type Service } from "../transport/handlers.ts";
import { Refusal } from "../transport/status.ts";
import { parseVolumeId } from "../volume-id.ts";
import { publish } from "./publishing.ts";
import { Described, sourceOf, type DiskSettings } from "./source.ts";
import { hasMode, mountedAt, stage, unstage } from "./staging.ts";

const Path = z
  .string()
  .check(
    z.refine(
      (path) => isAbsolute(path) && resolve(path) !== "/" && !path.includes("\0") && path.length < 4000,
      "is not an absolute path below /",
    ),
  );
const Stage = z.extend(Described, { stagingTargetPath: Path });
const Publish = z.extend(Described, {
  targetPath: Path,
  stagingTargetPath: z.optional(Path),
  readonly: z.optional(z.boolean()),
});
const Unstage = z.object({ volumeId: Text, stagingTargetPath: Path });
const Unpublish = z.object({ volumeId: Text, targetPath: Path });
const Located = z.object({ volumeId: Text, volumePath: z.string().check(z.minLength(1, "is missing")) });
const Expand = z.extend(Located, { capacityRange: z.optional(Range) });

const CALLS = [
  "STAGE_UNSTAGE_VOLUME",
  "GET_VOLUME_STATS",
  "EXPAND_VOLUME",
  "VOLUME_CONDITION",
  "SINGLE_NODE_MULTI_WRITER",
];

interface NodeSettings extends DiskSettings {
  nodeId: string;
  /** 0 for no limit. */
  maxVolumes: number;
}

export function nodeService(settings: NodeSettings, mutex: KeyedMutex): Service<"csi.v1.Node"> {
  const { nodeId, maxVolumes, deviceFolder, deviceWaitMs } = settings;
  return {
    NodeGetCapabilities: constant({ capabilities: CALLS.map((type) => ({ rpc: { type } })) }),
    NodeGetInfo: constant({ nodeId, maxVolumesPerNode: maxVolumes || undefined }),
    NodeStageVolume: volumeHandler(mutex, Stage, async (request, call) => {
      const source = await sourceOf(request, settings, call.signal);
      await stage(source, await canonical(request.stagingTargetPath), call, uidOf(request.volumeContext));
    }),
    NodeUnstageVolume: volumeHandler(mutex, Unstage, async (request) =>
      unstage(await canonical(request.stagingTargetPath)),
    ),
    NodePublishVolume: volumeHandler(mutex, Publish, async (request, call) => {
      if (!request.stagingTargetPath) {
        throw new Refusal("FAILED_PRECONDITION", "staging_target_path is missing", "Stage the volume first.");
      }
      const source = await sourceOf(request, settings, call.signal);
      const [staging, target] = [await canonical(request.stagingTargetPath), await canonical(request.targetPath)];
      const readOnly = Boolean(request.readonly) || source.readOnly;
      const exclusive = request.volumeCapability.accessMode.mode === "SINGLE_NODE_SINGLE_WRITER";
      await publish(source, { staging, target, readOnly, exclusive }, call);
    }),
    NodeUnpublishVolume: volumeHandler(mutex, Unpublish, async (request) =>
      unbind(await canonical(request.targetPath)),
    ),
    NodeGetVolumeStats: handler(Located, async (request) => statistics(await locate(request, deviceFolder))),
    NodeExpandVolume: volumeHandler(mutex, Expand, async (request, { signal }) =>
      expand(await locate(request, deviceFolder), request.capacityRange?.requiredBytes ?? 0, deviceWaitMs, signal),
    ),
  };
}

/** Nomad has no fsGroup, and most of its tasks do not run as root, so a volume can name its user. */
function uidOf(context: Record<string, string>): string {
  const uid = clean(context.uid ?? "");
  if (/^\d{0,10}$/.test(uid)) return uid;
  throw invalid(`volume attribute uid is "${excerpt(uid, 40)}"`, "Set it to a numeric user id.");
}

interface InUse {
  mount: Mount;
  /** Absent for Gluster, and for a disk that is gone. */
  device?: Device;
  isRaw: boolean;
}

/** These calls have no publish context, so the device is the one that is mounted. */
async function locate({ volumeId, volumePath }: z.infer<typeof Located>, deviceFolder: string): Promise<InUse> {
  const path = z.safeParse(Path, volumePath).success ? await canonical(volumePath) : "";
  const mount = mountedAt(await MountTable.read(), path);
  if (mount?.fsType === GLUSTER_FS_TYPE) return { mount, isRaw: false };
  const raw = mount && (await rawDeviceOf(mount));
  if (mount && (raw || mount.source.startsWith("/dev/"))) {
    const device = raw ?? (await deviceAt(mount.source));
    const number = raw?.number ?? mount.deviceNumber;
    if (device?.number !== number || !(await sizeOf(device).catch(() => 0))) return { mount, isRaw: Boolean(raw) };
    const isOurs = !(await isAnotherDisk(deviceFolder, parseVolumeId(volumeId).id, device));
    if (isOurs) return { mount, device, isRaw: Boolean(raw) };
  }
  throw new Failure("NotFound", `the volume is not mounted at ${excerpt(volumePath)}`, {
    fix: "Use the path at which it is staged or published.",
  });
}

async function statistics({ mount, device, isRaw }: InUse): Promise<object> {
  const fault = await faultOf(mount);
  if (fault) {
    // Kubelet drops an answer that has no usage.
    return { usage: [{ unit: "BYTES" }], volumeCondition: { abnormal: true, message: explain(fault) } };
  }
  const volumeCondition = { abnormal: false, message: "the volume is mounted and answers" };
  if (isRaw && device) return { usage: [{ unit: "BYTES", total: await sizeOf(device) }], volumeCondition };
  const { bytes, inodes } = await usageOf(mount);
  return {
    usage: [
      { unit: "BYTES", ...bytes },
      { unit: "INODES", ...inodes },
    ],
    volumeCondition,
  };
}

async function expand(inUse: InUse, bytes: number, waitMs: number, signal: AbortSignal): Promise<object> {
  const { mount, device, isRaw } = inUse;
  // A Gluster volume grows on its servers.
  if (mount.fsType === GLUSTER_FS_TYPE) return { capacityBytes: bytes };
  // Not NOT_FOUND, after which kubelet would never ask again.
  if (!device) throw new Failure("Unreachable", DISK_GONE.cause, DISK_GONE);
  const capacityBytes = await waitForSize(device, bytes, { waitMs, signal });
  if (isRaw) return { capacityBytes };
  const writable = (await MountTable.read()).alike(mount).find((one) => hasMode(one, { readOnly: false }));
  if (!writable) {
    throw new Refusal("FAILED_PRECONDITION", "a read-only file system cannot grow", "Mount it for writing once.");
  }
  await growMounted(device, writable);
  return { capacityBytes };
}
