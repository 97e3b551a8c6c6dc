// Makes a volume available once on the node, at its staging path. Workloads get bind mounts of that.
import { basename, join } from "node:path";
import { Failure } from "../../base/failure.ts";
import { findDevice, waitForDevice, type DiskIdentity } from "../../host/device-links.ts";
import { deviceAt, setWriteProtection } from "../../host/devices.ts";
import { mountDisk, type DiskMount } from "../../host/file-systems.ts";
import { isMountOf, mountGluster, type GlusterVolume } from "../../host/gluster.ts";
import { MountTable, type Mount } from "../../host/mount-table.ts";
import { bind, flush, handOver, share, unbind, unmount } from "../../host/mounts.ts";
import { usageOf } from "../../host/usage.ts";
import { Refusal } from "../transport/status.ts";

/** A raw disk is staged as this file in the staging folder. */
const RAW_DEVICE = "stowage-device";

export interface DeviceSearch {
  folder: string;
  waitMs: number;
}

export type Source =
  | ({ kind: "disk"; disk: DiskIdentity; search: DeviceSearch } & DiskMount)
  | { kind: "raw"; disk: DiskIdentity; search: DeviceSearch; readOnly: boolean }
  | { kind: "gluster"; volume: GlusterVolume; options: readonly string[]; readOnly: boolean };

export function stagedPath(source: Source, folder: string): string {
  return source.kind === "raw" ? join(folder, RAW_DEVICE) : folder;
}

/** The mount at a path, or the raw disk that is staged in it. */
export function mountedAt(table: MountTable, path: string): Mount | undefined {
  return table.at(path) ?? table.at(join(path, RAW_DEVICE));
}

export function isRawStaging({ path }: Mount): boolean {
  return basename(path) === RAW_DEVICE;
}

/** Whether a mount shows this volume, in the form asked for. */
export async function shows(mount: Mount, source: Source): Promise<boolean> {
  if (source.kind === "gluster") return isMountOf(source.volume, mount);
  const device = await findDevice(source.search.folder, source.disk);
  if (!device) return false;
  if (source.kind === "raw") return (await rawDeviceOf(mount))?.number === device.number;
  return mount.deviceNumber === device.number && mount.fsType === (source.fsType ?? mount.fsType);
}

function isFuse({ fsType }: Mount): boolean {
  return fsType.startsWith("fuse");
}

/** The device that a bind mount of a device file stands for. FUSE mounts are not asked: a dead one would hang. */
export async function rawDeviceOf(mount: Mount): ReturnType<typeof deviceAt> {
  return mount.root === "/" || isFuse(mount) ? undefined : deviceAt(mount.path);
}

/** A Gluster mount dies with its client process, and stays in the mount table. */
export async function isDead(mount: Mount): Promise<boolean> {
  return isFuse(mount) && !(await usageOf(mount.path));
}

/** `uid` is the user who is to own the top folder, if any. */
export async function stage(source: Source, folder: string, signal: AbortSignal, uid?: string): Promise<void> {
  const path = stagedPath(source, folder);
  const existing = mountedAt(await MountTable.read(), folder);
  if (existing && !((await shows(existing, source)) && (source.kind === "raw" || hasMode(existing, source)))) {
    throw new Refusal(
      "ALREADY_EXISTS",
      `${folder} already holds ${describe(existing)}, which is not what was asked for`,
      "Unstage it first.",
    );
  }
  const isFresh = !existing || (await isDead(existing));
  try {
    if (isFresh) {
      await unmount(path, { lazy: true });
      await mountSource(source, path, signal);
    }
    await share(path);
    if (uid && source.kind !== "raw" && !source.readOnly) await handOver(path, uid);
  } catch (error) {
    // Kubelet takes a failed stage to have left nothing to unstage, and Nomad takes any mount here for a finished one.
    if (isFresh) await unmount(path).catch(() => undefined);
    throw error;
  }
}

export function hasMode(mount: Mount, { readOnly }: { readOnly: boolean }): boolean {
  return mount.flags.includes("ro") === readOnly;
}

export function describe({ source, root, fsType, flags }: Mount): string {
  return `${source}${root === "/" ? "" : root} (${fsType}, ${flags[0]})`;
}

async function mountSource(source: Source, path: string, signal: AbortSignal): Promise<void> {
  if (source.kind === "gluster") {
    return mountGluster(source.volume, path, [...source.options, ...(source.readOnly ? ["ro"] : [])]);
  }
  const device = await waitForDevice(source.search.folder, source.disk, { ...source.search, signal });
  return source.kind === "raw" ? bind(device.path, path, "file") : mountDisk(device, path, source);
}

/** The folder itself belongs to the orchestrator, and stays. */
export async function unstage(folder: string): Promise<void> {
  const table = await MountTable.read();
  const staged = mountedAt(table, folder);
  const users = staged ? table.bindsOf(staged).filter((mount) => !isRawStaging(mount)) : [];
  if (users.length > 0) {
    throw new Failure("InUse", `the volume is still mounted at ${users.map(({ path }) => path).join(", ")}`, {
      fix: "Unpublish it from there first.",
    });
  }
  const rawDevice = staged && (await rawDeviceOf(staged));
  // The device may have been unplugged already, and then there is nothing left to unprotect.
  if (rawDevice && table.alike(staged).length === 1) await setWriteProtection(rawDevice, false).catch(() => {});
  if (staged && !rawDevice && !isFuse(staged)) await flush(staged);
  await unmount(folder);
  await unbind(join(folder, RAW_DEVICE));
}
