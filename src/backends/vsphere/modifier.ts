// Gives a disk another storage policy on the datastore where it is.
import { Failure, invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Change, Modification, Modifier } from "../backend.ts";
import { awaitDeadline, inTime } from "../shared/deadline.ts";
import { checkRoom, namesOf } from "./datastores.ts";
import { deviceFor, type DiskChange } from "./devices.ts";
import { VCENTER } from "./faults.ts";
import type { Inventory } from "./inventory.ts";
import { updatePolicy } from "./keep.ts";
import { profileOf } from "./policies.ts";
import { requireDisk, requireFirstClass, requireSameName } from "./proofs.ts";
import type { Disk } from "./resources.ts";
import { writerAmong, type Vm } from "./vms.ts";
import type { Fields } from "./xml.ts";

const RETRY_IGNORED_UPDATE_MS = 5_000;

export function createModifier(inventory: Inventory): Modifier {
  const { datastores, policies, tasks } = inventory;
  return {
    async awaitEarlier(_volume, earlier, call): Promise<void> {
      await awaitDeadline(earlier, VCENTER, call);
      await tasks.waitForOthers(/updateVStorageObjectPolicy$/i, call);
    },

    async plan(volume, { value }, call): Promise<Modification | undefined> {
      const [disk, all] = await Promise.all([requireDisk(inventory, volume.id, call), datastores.all(call)]);
      requireSameName(disk, volume);
      requireFirstClass(disk, "given a storage policy");
      const [policy, present] = await Promise.all([policies.named(value, all, call), policies.idOn(disk, call)]);
      if (present === policy.id) return undefined;

      const name = `storage policy "${excerpt(value, 80)}"`;
      const home = all.find(({ url }) => url === disk.datastore.url) ?? disk.datastore;
      if (!policy.datastores.has(home.ref.id)) {
        // A datastore that is out of service satisfies no policy for the time being.
        throw (
          checkRoom(home, 0, false) ??
          invalid(
            `datastore ${home.name} does not satisfy ${name}, so disk ${disk.name} would have to leave it, and a PV's node affinity cannot follow it`,
            `Choose a policy that this datastore satisfies, or copy the data to a new claim. That policy suits ${namesOf(all.filter(({ ref }) => policy.datastores.has(ref.id)))}.`,
          )
        );
      }
      return {
        send: (change) => setPolicy(inventory, disk, profileOf(policy.id), change),
        ifIgnored: new Failure(
          "Refused",
          `vCenter accepted ${name} for disk ${disk.name}, but does not show it there`,
          {
            fix: "Check the disk's policy and its compliance in vCenter. Stowage tries again.",
            retryAfterMs: RETRY_IGNORED_UPDATE_MS,
          },
        ),
      };
    },
  };
}

/** A VM holds its disks open, so an attached disk is changed through its VM. */
async function setPolicy(inventory: Inventory, disk: Disk, profile: Fields | undefined, change: Change): Promise<void> {
  const { vms, reconfigurer } = inventory;
  const holder = writerAmong(await vms.holdersOf(disk, change), disk);
  if (holder) {
    const plan = async (vm: Vm): Promise<DiskChange | undefined> => {
      const device = deviceFor(disk, vm.devices);
      return device && { operation: "edit", device, bytes: (device.capacityInKB ?? 0) * 1024, profile };
    };
    const confirm = async (): Promise<void> => inTime(change, VCENTER)();
    const after = await reconfigurer.apply(holder, { plan, confirm }, change);
    if (after && deviceFor(disk, after.devices)) return;
  }
  await updatePolicy(inventory, disk, { profile, guard: inTime(change, VCENTER) }, change);
}
