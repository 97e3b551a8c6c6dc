import { isAbsolute, resolve } from "node:path";
import * as z from "zod/mini";
import { Failure, invalid } from "../../base/failure.ts";
import { clean, excerpt } from "../../base/text.ts";
import type { KeyedMutex } from "../../base/keyed-mutex.ts";
import { isAnotherDisk } from "../../host/device-links.ts";
import { deviceAt, sizeOf, waitForSize, type Device } from "../../host/devices.ts";
import { growMounted } from "../../host/file-systems.ts";
import { GLUSTER_FS_TYPE, parseGlusterVolume } from "../../host/gluster.ts";
import { parseMountOptions } from "../../host/mount-options.ts";
import { MountTable, type Mount } from "../../host/mount-table.ts";
import { unbind } from "../../host/mounts.ts";
import { canonical } from "../../host/paths.ts";
import { usageOf } from "../../host/usage.ts";
import { constant, handler, volumeHandler, type Service } from "../transport/handlers.ts";
import { publish } from "./publishing.ts";
import { Capability, diskFsTypeOf, isReaderOnly, objectionToMounting, Range, Text, TextMap } from "../requests.ts";
import { hasMode, mountedAt, rawDeviceOf, stage, unstage, type DeviceSearch, type Source } from "./staging.ts";
import { Refusal } from "../transport/status.ts";
import { parseVolumeId } from "../volume-id.ts";

const Path = z
  .string()
  .check(
    z.refine(
      (path) => isAbsolute(path) && resolve(path) !== "/" && !path.includes("\0") && path.length < 4000,
      "is not an absolute path below /",
    ),
  );
const Described = z.object({
  volumeId: Text,
  volumeCapability: Capability,
  volumeContext: TextMap,
  publishContext: TextMap,
});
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

const CALLS = ["STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME", "SINGLE_NODE_MULTI_WRITER"];

export function nodeService(nodeId: string, search: DeviceSearch, mutex: KeyedMutex): Service<"csi.v1.Node"> {
  return {
    NodeGetCapabilities: constant({ capabilities: CALLS.map((type) => ({ rpc: { type } })) }),
    NodeGetInfo: constant({ nodeId }),
    NodeStageVolume: volumeHandler(mutex, Stage, async (request, { signal }) => {
      const source = sourceOf(request, search);
      await stage(source, await canonical(request.stagingTargetPath), signal, uidOf(request.volumeContext));
    }),
    NodeUnstageVolume: volumeHandler(mutex, Unstage, async (request) =>
      unstage(await canonical(request.stagingTargetPath)),
    ),
    NodePublishVolume: volumeHandler(mutex, Publish, async (request, { signal }) => {
      if (!request.stagingTargetPath) {
        throw new Refusal("FAILED_PRECONDITION", "staging_target_path is missing", "Stage the volume first.");
      }
      const source = sourceOf(request, search);
      const [staging, target] = [await canonical(request.stagingTargetPath), await canonical(request.targetPath)];
      const readOnly = Boolean(request.readonly) || source.readOnly;
      const exclusive = request.volumeCapability.accessMode.mode === "SINGLE_NODE_SINGLE_WRITER";
      await publish(source, { staging, target, readOnly, exclusive }, signal);
    }),
    NodeUnpublishVolume: volumeHandler(mutex, Unpublish, async (request) =>
      unbind(await canonical(request.targetPath)),
    ),
    NodeGetVolumeStats: handler(Located, async (request) => statistics(await locate(request, search))),
    NodeExpandVolume: volumeHandler(mutex, Expand, async (request, { signal }) =>
      expand(await locate(request, search), request.capacityRange?.requiredBytes ?? 0, search.waitMs, signal),
    ),
  };
}

/** Anything else is a disk, whatever attributes the driver that made its PV left on it. */
function isGluster({ volume, servers, backend = "" }: Record<string, string>): boolean {
  return Boolean(volume || servers) || clean(backend).toLowerCase() === "heketi-file";
}

function sourceOf(request: z.infer<typeof Described>, search: DeviceSearch): Source {
  const { volumeCapability: capability, volumeContext, publishContext } = request;
  const context = { ...publishContext, ...volumeContext };
  const objection = objectionToMounting(capability, !isGluster(context));
  if (objection) throw new Refusal("FAILED_PRECONDITION", objection.cause, objection.fix);

  const options = parseMountOptions(capability.mount?.mountFlags ?? []);
  const readOnly = isReaderOnly(capability) || options.findLast((option) => /^r[ow]$/.test(option)) === "ro";
  if (isGluster(context)) {
    const volume = parseGlusterVolume(context.volume ?? "", publishContext.servers || context.servers || "");
    return { kind: "gluster", volume, options, readOnly };
  }
  const wwn = clean(publishContext.diskUUID ?? "") || undefined;
  const disk = { disk: { volumeId: parseVolumeId(request.volumeId).id, wwn }, search, readOnly };
  return capability.block
    ? { kind: "raw", ...disk }
    : { kind: "disk", ...disk, fsType: diskFsTypeOf(capability), options };
}

/** Nomad has no fsGroup, and most of its tasks do not run as root, so a volume can name its user. */
function uidOf(context: Record<string, string>): string {
  const uid = clean(context.uid ?? "");
  if (/^\d{0,10}$/.test(uid)) return uid;
  throw invalid(`volume attribute uid is "${excerpt(uid, 40)}"`, "Set it to a numeric user id.");
}

interface InUse {
  mount: Mount;
  /** Absent for Gluster. */
  device?: Device;
  isRaw: boolean;
}

/** These calls have no publish context, so the device is the one that is mounted. */
async function locate({ volumeId, volumePath }: z.infer<typeof Located>, search: DeviceSearch): Promise<InUse> {
  const path = z.safeParse(Path, volumePath).success ? await canonical(volumePath) : "";
  const mount = mountedAt(await MountTable.read(), path);
  if (mount?.fsType === GLUSTER_FS_TYPE) return { mount, isRaw: false };
  const raw = mount && (await rawDeviceOf(mount));
  const device = raw ?? (mount && (await deviceAt(mount.source)));
  if (mount && device && !(await isAnotherDisk(search.folder, parseVolumeId(volumeId).id, device))) {
    return { mount, device, isRaw: Boolean(raw) };
  }
  throw new Failure("NotFound", `the volume is not mounted at ${excerpt(volumePath)}`, {
    fix: "Use the path at which it is staged or published.",
  });
}

async function statistics({ mount, device, isRaw }: InUse): Promise<object> {
  if (isRaw && device) return { usage: [{ unit: "BYTES", total: await sizeOf(device) }] };
  const usage = await usageOf(mount.path);
  if (!usage) {
    throw new Failure("Unreachable", `the Gluster mount at ${mount.path} is not connected`, {
      fix: "Check the Gluster servers. If the node plugin has restarted, recreate the pod.",
    });
  }
  return {
    usage: [
      { unit: "BYTES", ...usage.bytes },
      { unit: "INODES", ...usage.inodes },
    ],
  };
}

async function expand(inUse: InUse, bytes: number, waitMs: number, signal: AbortSignal): Promise<object> {
  const { mount, device, isRaw } = inUse;
  // A Gluster volume grows on its servers.
  if (!device) return { capacityBytes: bytes };
  const capacityBytes = await waitForSize(device, bytes, { waitMs, signal });
  if (isRaw) return { capacityBytes };
  const writable = (await MountTable.read()).alike(mount).find((one) => hasMode(one, { readOnly: false }));
  if (!writable) {
    throw new Refusal("FAILED_PRECONDITION", "a read-only file system cannot grow", "Mount it for writing once.");
  }
  await growMounted(device, writable);
  return { capacityBytes };
}
