import { Failure } from "../../base/failure.ts";
import { MIB } from "../../base/quantity.ts";
import type { Change, Expander, Volume, VolumeRef } from "../backend.ts";
import { awaitDeadline, inTime } from "../shared/deadline.ts";
import { wholeMebibytes } from "./create.ts";
import { checkRoom } from "./datastores.ts";
import { deviceFor, type DiskChange } from "./devices.ts";
import { VCENTER } from "./faults.ts";
import type { Inventory } from "./inventory.ts";
import {
  requireDisk,
  requireFirstClass,
  requireNoSnapshots,
  requireOutsideSnapshots,
  requireSameName,
} from "./proofs.ts";
import { about, volumeOf, type Disk } from "./resources.ts";
import type { Vm } from "./vms.ts";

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
  const noRoom = datastore && checkRoom(datastore, bytes - disk.bytes, disk.isThin);
  if (noRoom) throw noRoom;

  const [holder] = await vms.holdersOf(disk, change);
  if (holder) await growAttached(inventory, disk, holder, bytes, change);
  else {
    const [fields, guard] = [about(disk, { newCapacityInMB: bytes / MIB }), inTime(change, VCENTER)];
    await tasks.run({ method: "ExtendDisk_Task", fields, guard, purpose: `grow disk ${disk.name}` }, change);
  }
  return volumeOf({ ...disk, bytes });
}

/** An attached disk is grown through its VM, so that the guest sees the new size. */
async function growAttached(
  { reconfigurer }: Inventory,
  disk: Disk,
  holder: Vm,
  bytes: number,
  change: Change,
): Promise<void> {
  const left = new Failure("Busy", `disk ${disk.name} left VM ${holder.name} before it was grown`, {
    fix: "Stowage tries again.",
  });
  const plan = async (vm: Vm): Promise<DiskChange | undefined> => {
    const device = deviceFor(disk, vm.devices);
    if (!device) throw left;
    if ((device.capacityInKB ?? 0) * 1024 >= bytes) return undefined;
    requireOutsideSnapshots(vm, device, "grown");
    return { operation: "edit", device, bytes };
  };
  const confirm = async (): Promise<void> => inTime(change, VCENTER)();
  if (!(await reconfigurer.apply(holder, { plan, confirm }, change))) throw left;
}
