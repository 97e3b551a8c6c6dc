import type { Call, RemovalRef, RemoveJob } from "../backend.ts";
import { stillAttached } from "../shared/disks.ts";
import { freshGuard } from "../shared/guards.ts";
import type { Inventory } from "./inventory.ts";
import { requireGone, requireNoSnapshots, requireNoVmSnapshot, requireSameName } from "./proofs.ts";
import { about, aboutFile, volumeOf, type Disk } from "./resources.ts";
import { describeVms } from "./vms.ts";

const DELETES = /delete(VStorageObject(Ex)?|(Virtual)?Disk)$/i;

export async function removeDisk(inventory: Inventory, volume: RemovalRef, job: RemoveJob): Promise<void> {
  const { tasks, disks } = inventory;
  // A delete that was sent before a crash may still be running, and a second one would fail.
  await tasks.waitForOthers(DELETES, job);
  const disk = await disks.get(volume.id, job);
  if (!disk) return requireGone(inventory, volume, job);
  requireSameName(disk, volume);
  await requireUnused(inventory, disk, job);

  // vCenter deletes a disk that is attached to a VM which is off, so only this check protects such a VM.
  const guard = freshGuard(
    () => job.confirm(volumeOf(disk)),
    () => requireUnused(inventory, disk, job),
  );
  const fields = disk.firstClassId ? about(disk) : aboutFile(disk);
  const method = disk.firstClassId ? "DeleteVStorageObject_Task" : "DeleteVirtualDisk_Task";
  await tasks.run({ method, fields, guard, purpose: `delete disk ${disk.name}` }, job);
  disks.forget(disk);
}

async function requireUnused(inventory: Inventory, disk: Disk, call: Call): Promise<void> {
  const [holders] = await Promise.all([
    inventory.vms.holdersOf(disk, call),
    requireNoSnapshots(inventory, disk, "deleted", call),
    requireNoVmSnapshot(inventory, disk, "deleted", call),
  ]);
  if (holders.length === 0 && disk.consumers.length === 0) return;
  const users = describeVms(holders) || `a VM that this user may not see (${disk.consumers.join(", ")})`;
  const fix = "Remove the disk from that VM, keeping its files, once nothing there needs it.";
  throw stillAttached(`disk ${disk.name}`, users, fix);
}
