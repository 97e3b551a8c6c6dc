// What a stage or a publish asks for, as it is found on this node.
import * as z from "zod/mini";
import { clean } from "../../base/text.ts";
import { isLinked, waitForDevice } from "../../host/device-links.ts";
import { isWriteProtected, type Device } from "../../host/devices.ts";
import type { DiskFsType } from "../../host/formatting.ts";
import { isMountOf, parseGlusterVolume, type GlusterVolume } from "../../host/gluster.ts";
import { parseMountOptions } from "../../host/mount-options.ts";
import type { Mount } from "../../host/mount-table.ts";
import { rawDeviceOf } from "../../host/mounts.ts";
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
  device: Device;
  deviceFolder: string;
}

export type Source = { readOnly: boolean } & (
  | ({ kind: "disk"; fsType?: DiskFsType; options: readonly string[]; proofOfNew?: ProofOfNew } & Disk)
  | ({ kind: "raw" } & Disk)
  | { kind: "gluster"; volume: GlusterVolume; options: readonly string[] }
);

/** Anything else is a disk, whatever attributes the driver that made its PV left on it. */
function isGluster({ volume, servers, backend = "" }: Record<string, string>): boolean {
  return Boolean(volume || servers) || clean(backend).toLowerCase() === "heketi-file";
}

export async function sourceOf(
  { volumeId: handle, volumeCapability: capability, volumeContext, publishContext }: z.infer<typeof Described>,
  { deviceFolder, deviceWaitMs: waitMs, firstUseFolder }: DiskSettings,
  signal: AbortSignal,
): Promise<Source> {
  const context = { ...publishContext, ...volumeContext };
  const objection = objectionToMounting(capability, !isGluster(context));
  if (objection) throw new Refusal("FAILED_PRECONDITION", objection.cause, objection.fix);

  const options = parseMountOptions(capability.mount?.mountFlags ?? []);
  const readOnly = isReaderOnly(capability) || options.findLast((option) => /^r[ow]$/.test(option)) === "ro";
  if (isGluster(context)) {
    const volume = parseGlusterVolume(context.volume ?? "", publishContext.servers || context.servers || "");
    return { kind: "gluster", volume, options, readOnly };
  }
  const volumeId = parseVolumeId(handle).id;
  const wwn = clean(publishContext.diskUUID ?? "") || undefined;
  const device = await waitForDevice(deviceFolder, { volumeId, wwn }, { waitMs, signal });
  if (capability.block) return { kind: "raw", device, deviceFolder, readOnly };
  return {
    kind: "disk",
    device,
    deviceFolder,
    fsType: diskFsTypeOf(capability),
    options,
    // Kubelet does not tell the plugin that a PV is read-only, but such a disk is attached that way.
    readOnly: readOnly || (await isWriteProtected(device)),
    proofOfNew: await proofOfNew(firstUseFolder, volumeId, publishContext),
  };
}

/** Whether a mount shows this volume, in the form asked for. */
export async function shows(mount: Mount, source: Source): Promise<boolean> {
  if (source.kind === "gluster") return isMountOf(source.volume, mount);
  if (source.kind === "raw") return (await rawDeviceOf(mount))?.number === source.device.number;
  return mount.deviceNumber === source.device.number && mount.fsType === (source.fsType ?? mount.fsType);
}

/** A disk that is unplugged while mounted comes back as another device, and no link leads to the old one. */
export async function showsFormerDevice(mount: Mount, source: Source): Promise<boolean> {
  if (source.kind === "gluster") return false;
  const fileSystemDevice = mount.source.startsWith("/dev/") ? mount.deviceNumber : undefined;
  const number = source.kind === "raw" ? (await rawDeviceOf(mount))?.number : fileSystemDevice;
  return number !== undefined && !(await isLinked(source.deviceFolder, number));
}
