// What a stage or a publish asks for, as it is found on this node.
import * as z from "zod/mini";
import { DISK } from "../../access/disk.ts";
import { GLUSTER } from "../../access/gluster.ts";
import { OLDEST_KERNEL } from "../../base/publish-context.ts";
import { clean } from "../../base/text.ts";
import { isWriteProtected, type HeldDevice } from "../../host/devices.ts";
import type { DiskIdentity } from "../../host/disk-identity.ts";
import { waitForDisk } from "../../host/disk-search.ts";
import type { DiskFsType } from "../../host/formatting.ts";
import { isMountOf, parseGlusterVolume, type GlusterVolume } from "../../host/gluster.ts";
import { presenceOf } from "../../host/health.ts";
import { parseMountOptions } from "../../host/mount-options.ts";
import type { Mount } from "../../host/mount-table.ts";
import { deviceOf, rawDeviceOf } from "../../host/mounts.ts";
import { mapOrSelf, pathsOf } from "../../host/multipath.ts";
import { Capability, diskFsTypeOf, isReaderOnly, objectionToMounting, Text, TextMap } from "../requests.ts";
import { Refusal } from "../transport/status.ts";
import { parseVolumeId } from "../volume-id.ts";
import { proofOfNew, type ProofOfNew } from "./first-use.ts";

export const Described = z.object({
  volumeId: Text,
  volumeCapability: Capability,
  volumeContext: TextMap,
  publishContext: TextMap,
});

export interface DiskSettings {
  /** Where udev links disks. */
  deviceFolder: string;
  deviceWaitMs: number;
  /** For notes of the new disks that have been staged. */
  firstUseFolder: string;
}

interface Disk {
  device: HeldDevice;
  identity: DiskIdentity;
}

export type Source = { readOnly: boolean } & (
  | ({
      kind: "disk";
      fsType?: DiskFsType;
      options: readonly string[];
      proofOfNew?: ProofOfNew;
      oldestKernel?: string;
    } & Disk)
  | ({ kind: "raw" } & Disk)
  | { kind: "gluster"; volume: GlusterVolume; options: readonly string[] }
);

/** Anything else is a disk, whatever attributes the driver that made its PV left on it. */
function isGluster({ volume, servers, backend = "" }: Record<string, string>): boolean {
  return Boolean(volume || servers) || clean(backend).toLowerCase() === "heketi-file";
}

/** Runs `work` while the volume's disk, if it is one, is held open. */
export async function withSource(
  request: z.infer<typeof Described>,
  settings: DiskSettings,
  signal: AbortSignal,
  work: (source: Source) => Promise<void>,
): Promise<void> {
  const source = await sourceOf(request, settings, signal);
  if (source.kind === "gluster") return work(source);
  try {
    return await work(source);
  } catch (error) {
    // multipathd can claim a new disk at any moment, and from then on only its map can be formatted or mounted.
    if ((await mapOrSelf(source.device)) === source.device) throw error;
  } finally {
    await source.device.release();
  }
  return withSource(request, settings, signal, work);
}

async function sourceOf(
  { volumeId: handle, volumeCapability: capability, volumeContext, publishContext }: z.infer<typeof Described>,
  { deviceFolder, deviceWaitMs: waitMs, firstUseFolder }: DiskSettings,
  signal: AbortSignal,
): Promise<Source> {
  const context = { ...publishContext, ...volumeContext };
  const objection = objectionToMounting(capability, isGluster(context) ? GLUSTER : DISK);
  if (objection) throw new Refusal("FAILED_PRECONDITION", objection.cause, objection.fix);

  const options = parseMountOptions(capability.mount?.mountFlags ?? []);
  const readOnly = isReaderOnly(capability) || options.findLast((option) => /^r[ow]$/.test(option)) === "ro";
  if (isGluster(context)) {
    const volume = parseGlusterVolume(context.volume ?? "", publishContext.servers || context.servers || "");
    return { kind: "gluster", volume, options, readOnly };
  }
  const volumeId = parseVolumeId(handle).id;
  const identity = { volumeId, wwn: clean(publishContext.diskUUID ?? "") || undefined };
  const proof = await proofOfNew(firstUseFolder, volumeId, publishContext);
  const device = await waitForDisk(deviceFolder, identity, { waitMs, signal });
  if (capability.block) return { kind: "raw", device, identity, readOnly };
  return {
    kind: "disk",
    device,
    identity,
    fsType: diskFsTypeOf(capability),
    options,
    // Kubelet does not tell the plugin that a PV is read-only, but such a disk is attached that way.
    readOnly: readOnly || (await isWriteProtected(device)),
    proofOfNew: proof,
    oldestKernel: publishContext[OLDEST_KERNEL],
  };
}

/** Whether a mount shows this volume, in the form asked for. */
export async function shows(mount: Mount, source: Source): Promise<boolean> {
  if (source.kind === "gluster") return isMountOf(source.volume, mount);
  const isRaw = Boolean(await rawDeviceOf(mount));
  const hasForm = source.kind === "raw" ? isRaw : !isRaw && mount.fsType === (source.fsType ?? mount.fsType);
  // multipathd may have claimed a raw disk since it was staged.
  const ways = [source.device, ...(await pathsOf(source.device))];
  const mounted = await deviceOf(mount);
  return hasForm && ways.some(({ number }) => number === mounted?.number);
}

/** A disk that is unplugged while mounted comes back as another device. */
export async function showsFormerDevice(mount: Mount, source: Source): Promise<boolean> {
  if (source.kind === "gluster") return false;
  const hasForm = source.kind === "raw" ? await rawDeviceOf(mount) : mount.source.startsWith("/dev/");
  return Boolean(hasForm) && (await presenceOf(mount)) !== "present";
}
