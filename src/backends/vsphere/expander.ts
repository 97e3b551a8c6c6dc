import { Failure } from "../../base/failure.ts";
import { MIB } from "../../base/quantity.ts";
import type { Change, Expander, Volume, VolumeRef } from "../backend.ts";
import { awaitDeadline, inTime } from "../shared/deadline.ts";
import { wholeMebibytes } from "./create.ts";
import { requireRoom } from "./datastores.ts";
import { deviceFor, type Device, type DiskChange } from "./devices.ts";
import { VCENTER } from "./faults.ts";
import type { Inventory } from "./inventory.ts";
import { warnIfPolicyLost } from "./keep.ts";
import { profileOf } from "./policies.ts";
import {
  requireDisk,
  requireFirstClass,
  requireNoSnapshots,
  requireNoVmSnapshot,
  requireOutsideSnapshots,
  requireSameName,
} from "./proofs.ts";
import { about, volumeOf, type Disk } from "./resources.ts";
import { writerAmong, type Vm } from "./vms.ts";

export function createExpander(inventory: Inventory): Expander {
  return {
    async awaitEarlier(_volume, earlier, call) {
      await awaitDeadline(earlier, VCENTER, call);
      await inventory.tasks.waitForOthers(/extendDisk$/i, call);
    },
    expand: (volume, bytes, change) => expand(inventory, volume, wholeMebibytes(bytes) * MIB, change),
  };
}

async function expand(inventory: Inventory, volume: VolumeRef, bytes: number, change: Change): Promise<Volume> {
  const { datastores, vms, tasks } = inventory;
  const disk = await requireDisk(inventory, volume.id, change);
  requireSameName(disk, volume);
  requireFirstClass(disk, "grown");
  if (disk.bytes >= bytes) return volumeOf(disk);

  await requireNoSnapshots(inventory, disk, "grown", change);
  const datastore = (await datastores.all(change)).find(({ url }) => url === disk.datastore.url);
  if (datastore) requireRoom(datastore, bytes - disk.bytes, disk.isThin);

  const [holders] = await Promise.all([
    vms.holdersOf(disk, change),
    requireNoVmSnapshot(inventory, disk, "grown", change),
  ]);
  const holder = writerAmong(holders, disk);
  if (holder) await growAttached(inventory, disk, holder, bytes, change);
  else {
    const [fields, guard] = [about(disk, { newCapacityInMB: bytes / MIB }), inTime(change, VCENTER)];
    await tasks.run({ method: "ExtendDisk_Task", fields, guard, purpose: `grow disk ${disk.name}` }, change);
  }
  return volumeOf({ ...disk, bytes });
}

/** An attached disk is grown through its VM, so that the guest sees the new size. */
async function growAttached(
  inventory: Inventory,
  disk: Disk,
  holder: Vm,
  bytes: number,
  change: Change,
): Promise<void> {
  const left = new Failure("Busy", `disk ${disk.name} left VM ${holder.name} before it was grown`, {
    fix: "Stowage tries again.",
  });
  const policyId = await inventory.policies.idToKeep(disk, change);
  const hasGrown = ({ capacityInKB = 0 }: Device): boolean => capacityInKB * 1024 >= bytes;
  const plan = async (vm: Vm): Promise<DiskChange | undefined> => {
    const device = deviceFor(disk, vm.devices);
    if (!device) throw left;
    if (hasGrown(device)) return undefined;
    requireOutsideSnapshots(vm, device, "grown");
    return { operation: "edit", device, bytes, profile: profileOf(policyId) };
  };
  const confirm = async (): Promise<void> => inTime(change, VCENTER)();
  const changed = await inventory.reconfigurer.apply(holder, { plan, confirm }, change);
  const device = changed && deviceFor(disk, changed.devices);
  if (!device) throw left;
  await warnIfPolicyLost(inventory, disk, policyId, change);
  if (hasGrown(device)) return;
  throw new Failure("Refused", `vCenter reconfigured VM ${holder.name}, but does not show disk ${disk.name} as grown`, {
    fix: "Look at the disk's size in the VM's settings. Stowage tries again.",
    outcome: "unknown-delivered",
  });
}
