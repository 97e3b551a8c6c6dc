// The calls on a volume that is mounted. They have no publish context, so they start from the device that is mounted.
import { Failure } from "../../base/failure.ts";
import { waitForSize } from "../../host/device-size.ts";
import { sizeOf, type Device, type Wait } from "../../host/devices.ts";
import { ask, idsOf, type Ids } from "../../host/disk-identity.ts";
import { expectedIds, holdAs } from "../../host/disk-proof.ts";
import { growMounted } from "../../host/file-systems.ts";
import { GLUSTER_FS_TYPE } from "../../host/gluster.ts";
import { DISK_GONE, explain, faultOf } from "../../host/health.ts";
import { MountTable, type Mount } from "../../host/mount-table.ts";
import { deviceOf, rawDeviceOf } from "../../host/mounts.ts";
import { pathsOf } from "../../host/multipath.ts";
import { stagedDiskOn } from "../../host/staged-disks.ts";
import { usageOf } from "../../host/usage.ts";
import { Refusal } from "../transport/status.ts";
import { parseVolumeId } from "../volume-id.ts";
import { hasMode, mountedAt } from "./staging.ts";

export interface MountedVolume {
  mount: Mount;
  /** The device, and the ids that its disk has to give. Absent for Gluster, and for a disk that is gone. */
  disk?: { device: Device; ids: Ids };
  isRaw: boolean;
}

/** Resolves with nothing if the path holds no volume, or another one. */
export async function locate(handle: string, path: string): Promise<MountedVolume | undefined> {
  const mount = mountedAt(await MountTable.read(), path);
  if (mount?.fsType === GLUSTER_FS_TYPE) return { mount, isRaw: false };
  const isRaw = Boolean(mount && (await rawDeviceOf(mount)));
  if (!mount || !(isRaw || mount.source.startsWith("/dev/"))) return undefined;
  const device = await deviceOf(mount);
  const [firstPath] = device && (await sizeOf(device)) > 0 ? await pathsOf(device) : [];
  if (!device || !firstPath) return { mount, isRaw };
  const ids = await idsOfMounted(parseVolumeId(handle).id, device, firstPath);
  return ids && { mount, disk: { device, ids }, isRaw };
}

async function idsOfMounted(volumeId: string, device: Device, path: Device): Promise<Ids | undefined> {
  const staged = await stagedDiskOn(device);
  if (staged) return staged.volumeId === volumeId ? idsOf(staged) : undefined;
  // A mount outlives the plugin that made it, which may have left no note.
  if ((await ask(path, idsOf({ volumeId }))) === "this disk") return idsOf({ volumeId });
  // vSphere's WWNs do not follow from their volumes' ids, so such a disk has to be the one that Linux scanned.
  const scanned = await expectedIds(path);
  return scanned.length > 0 && scanned.every((id) => /^[\da-f]+$/.test(id)) ? scanned : undefined;
}

export async function statistics({ mount, disk, isRaw }: MountedVolume): Promise<object> {
  const fault = await faultOf(mount);
  if (fault) {
    // Kubelet drops an answer that has no usage.
    return { usage: [{ unit: "BYTES" }], volumeCondition: { abnormal: true, message: explain(fault) } };
  }
  const volumeCondition = { abnormal: false, message: "the volume is mounted and answers" };
  if (isRaw && disk) return { usage: [{ unit: "BYTES", total: await sizeOf(disk.device) }], volumeCondition };
  const { bytes, inodes } = await usageOf(mount);
  return {
    usage: [
      { unit: "BYTES", ...bytes },
      { unit: "INODES", ...inodes },
    ],
    volumeCondition,
  };
}

/** The entries of CSI's `VolumeHealth`. There are none for a volume that works. */
export async function health({ mount }: MountedVolume): Promise<object[]> {
  const fault = await faultOf(mount);
  if (!fault) return [];
  return [
    { status: "INACCESSIBLE", reason: fault.isFinal ? "MountBroken" : "StorageUnreachable", message: explain(fault) },
  ];
}

export async function expand({ mount, disk, isRaw }: MountedVolume, bytes: number, wait: Wait): Promise<object> {
  // A Gluster volume grows on its servers.
  if (mount.fsType === GLUSTER_FS_TYPE) return { capacityBytes: bytes };
  const device = disk && (await holdAs(disk.device, disk.ids));
  // Not NOT_FOUND, after which kubelet would never ask again.
  if (!device) throw new Failure("Unreachable", DISK_GONE.cause, DISK_GONE);
  try {
    const capacityBytes = await waitForSize(device, bytes, wait);
    if (isRaw) return { capacityBytes };
    const writable = (await MountTable.read()).alike(mount).find((one) => hasMode(one, { readOnly: false }));
    if (!writable) {
      throw new Refusal("FAILED_PRECONDITION", "a read-only file system cannot grow", "Mount it for writing once.");
    }
    await growMounted(device, writable);
    return { capacityBytes };
  } finally {
    await device.release();
  }
}
