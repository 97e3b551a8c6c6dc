import { Failure } from "../../base/failure.ts";
import type { Call, RemovalRef, RemoveJob } from "../backend.ts";
import { freshGuard } from "../shared/guards.ts";
import type { Inventory } from "./inventory.ts";
import { checkGone, requireNoSnapshots, requireSameName } from "./proofs.ts";
import { about, volumeOf, type Disk } from "./resources.ts";
import type { Session } from "./vcenter.ts";
import { describeVms } from "./vms.ts";
import type { Fields } from "./xml.ts";

const DELETES = /delete(VStorageObject(Ex)?|(Virtual)?Disk)$/i;
const HELD_RETRY_MS = 15_000;

export async function removeDisk(inventory: Inventory, volume: RemovalRef, job: RemoveJob): Promise<void> {
  const { tasks, disks } = inventory;
  // A delete that was sent before a crash may still be running, and a second one would fail.
  await tasks.waitForOthers(DELETES, job);
  const disk = await disks.get(volume.id, job);
  if (!disk) {
    const doubt = await checkGone(inventory, volume.id, volume.location, job);
    if (doubt) throw doubt;
    return;
  }
  requireSameName(disk, volume);
  await requireUnused(inventory, disk, job);

  // vCenter deletes a disk that is attached to a VM which is off, so only this check protects such a VM.
  const guard = freshGuard(
    () => job.confirm(volumeOf(disk)),
    () => requireUnused(inventory, disk, job),
  );
  const fields = async (session: Session): Promise<Fields> => {
    await guard();
    if (disk.firstClassId) return about(disk, session);
    return { _this: session.virtualDiskManager, name: disk.path, datacenter: disk.datastore.datacenter };
  };
  const method = disk.firstClassId ? "DeleteVStorageObject_Task" : "DeleteVirtualDisk_Task";
  await tasks.run({ method, fields, purpose: `delete disk ${disk.name}` }, job);
  disks.forget(disk);
}

async function requireUnused(inventory: Inventory, disk: Disk, call: Call): Promise<void> {
  const [holders] = await Promise.all([
    inventory.vms.holdersOf(disk, call),
    requireNoSnapshots(inventory, disk, "deleted", call),
  ]);
  if (holders.length === 0 && disk.consumers.length === 0) return;
  const users = describeVms(holders) || `a VM that this user may not see (${disk.consumers.join(", ")})`;
  throw new Failure("InUse", `disk ${disk.name} is not deleted, because it is attached to ${users}`, {
    fix: "Remove the disk from that VM, keeping its files, once nothing there needs it. The delete then goes ahead.",
    retryAfterMs: HELD_RETRY_MS,
  });
}
