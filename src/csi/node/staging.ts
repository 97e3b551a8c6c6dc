// Makes a volume available once on the node, at its staging path. Workloads get bind mounts of that.
import { stat } from "node:fs/promises";
import { basename, join } from "node:path";
import type { Call } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { setWriteProtection } from "../../host/devices.ts";
import { removeClientLog } from "../../host/gluster.ts";
import { DISK_GONE, faultOf, presenceOf, type Fault } from "../../host/health.ts";
import { isFuse, MountTable, type Mount } from "../../host/mount-table.ts";
import { deviceOf, flush, handOver, share, unbind, unmount } from "../../host/mounts.ts";
import { unlessMissing } from "../../host/paths.ts";
import { unpin } from "../../host/pin.ts";
import { forgetStagedDisk } from "../../host/staged-disks.ts";
import { Refusal } from "../transport/status.ts";
import { describeUsers } from "./kubelet-files.ts";
import type { Source } from "./source.ts";

/** A raw disk is staged as this file in the staging folder. */
const RAW_DEVICE = "stowage-device";

function stagedPath(source: Source, folder: string): string {
  return source.isRaw ? join(folder, RAW_DEVICE) : folder;
}

/** The mount at a path, or the raw disk that is staged in it. */
export function mountedAt(table: MountTable, path: string): Mount | undefined {
  return table.at(path) ?? table.at(join(path, RAW_DEVICE));
}

export function isRawStaging({ path }: Mount): boolean {
  return basename(path) === RAW_DEVICE;
}

/** The paths at which a staged volume is published. */
export async function usersOf(staged: Mount): Promise<string[]> {
  return (await MountTable.read()).bindsOf(staged).flatMap((mount) => (isRawStaging(mount) ? [] : [mount.path]));
}

export function hasMode(mount: Mount, { readOnly }: { readOnly: boolean }): boolean {
  return mount.flags.includes("ro") === readOnly;
}

export function describe({ source, root, fsType, flags }: Mount): string {
  return `${source}${root === "/" ? "" : root} (${fsType}, ${flags[0]})`;
}

/** `uid` is the user who is to own the top folder, if any. */
export async function stage(source: Source, folder: string, call: Call, uid?: string): Promise<void> {
  const existing = mountedAt(await MountTable.read(), folder);
  const isFit = existing && (await source.shows(existing)) && (source.isRaw || hasMode(existing, source));
  if (existing && !isFit && !(await source.showsFormerDevice(existing))) {
    throw new Refusal(
      "ALREADY_EXISTS",
      `${folder} already holds ${describe(existing)}, which is not what was asked for`,
      "Unstage it first.",
    );
  }
  await ensureMounted(source, folder, call, uid);
}

/**
 * Resolves with a staging mount that works. Kubelet stages a volume only once for all of its pods, so a mount that
 * has broken or vanished since is made again here. Binding the empty folder would hand out the node's own disk.
 */
export async function requireStaged(source: Source, folder: string, call: Call): Promise<Mount> {
  const existing = mountedAt(await MountTable.read(), folder);
  const wasStaged = existing
    ? (await source.shows(existing)) || (await source.showsFormerDevice(existing))
    : Boolean(await stat(folder).catch(unlessMissing)) && !(await source.wasNeverStaged());
  if (!wasStaged) throw new Refusal("FAILED_PRECONDITION", `the volume is not staged at ${folder}`, "Stage it first.");
  return ensureMounted(source, folder, call);
}

async function ensureMounted(source: Source, folder: string, call: Call, uid?: string): Promise<Mount> {
  const path = stagedPath(source, folder);
  const existing = (await MountTable.read()).at(path);
  const fault = existing && ((await source.shows(existing)) ? await faultOf(existing) : DISK_GONE);
  if (fault) await unmountBroken(existing, fault);
  const isFresh = !existing || Boolean(fault);
  try {
    await source.mount(path, !isFresh);
    await share(path);
    const staged = (await MountTable.read()).at(path);
    if (!staged) throw new Error(`the mount at ${path} has vanished`);
    await source.afterMount(staged, isFresh, call);
    if (uid && !source.isRaw && !source.readOnly) await handOver(path, uid);
    return staged;
  } catch (error) {
    // Kubelet takes a failed stage to have left nothing to unstage, and Nomad takes any mount here for a finished one.
    if (isFresh) await unmountStaged(path).catch(() => undefined);
    throw error;
  }
}

/**
 * Clears the way for a new mount, or says who is in the way. A disk cannot be mounted afresh beside its old mount,
 * and the users of a living Gluster client recover with it.
 */
export async function unmountBroken(staged: Mount, { cause, fix, isFinal }: Fault): Promise<void> {
  const users = isFuse(staged) && isFinal ? [] : await usersOf(staged);
  if (users.length === 0) return unmountStaged(staged.path, { lazy: isFuse(staged) });
  const message = `${cause}, and it is in use by ${await describeUsers(users)}`;
  throw new Failure(isFinal ? "InUse" : "Unreachable", message, { fix });
}

async function unmountStaged(path: string, how?: { lazy: boolean }): Promise<void> {
  const staged = (await MountTable.read()).at(path);
  if (staged && isRawStaging(staged)) await unpinUnlessShared(staged);
  await unmount(path, how);
  await forgetStagedDisk(path);
}

/** A disk can be staged twice, as Nomad does for two access modes, and both stagings share one loop device. */
async function unpinUnlessShared(staged: Mount): Promise<void> {
  const table = await MountTable.read();
  if (!table.alike(staged).some((other) => isRawStaging(other) && !table.isSamePlace(other, staged)))
    await unpin(staged.path);
}

/** The folder itself belongs to the orchestrator, and stays. */
export async function unstage(folder: string): Promise<void> {
  const table = await MountTable.read();
  const staged = mountedAt(table, folder);
  const users = staged ? await usersOf(staged) : [];
  if (users.length > 0) {
    throw new Failure("InUse", `the volume is still mounted at ${users.join(", ")}`, {
      fix: "Unpublish it from there first.",
    });
  }
  // Writing out to a device that leads to another disk by now would damage that disk, so this removes such a device.
  const device = staged && !isFuse(staged) && (await presenceOf(staged)) !== "gone" && (await deviceOf(staged));
  if (device && !isRawStaging(staged)) await flush(staged);
  // The device may be unplugged at any moment, and then there is nothing left to unprotect.
  else if (device && table.alike(staged).length === 1) await setWriteProtection(device, false).catch(() => {});
  await unmountStaged(folder);
  await unmountStaged(join(folder, RAW_DEVICE));
  await unbind(join(folder, RAW_DEVICE));
  if (staged && isFuse(staged)) await removeClientLog(folder);
}
