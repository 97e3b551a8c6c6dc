// What has to be shown before a disk is changed, or given up as gone.
import { Failure, invalid } from "../../base/failure.ts";
import type { Call, RemovalRef } from "../backend.ts";
import { requireName } from "../shared/guards.ts";
import { namesOf } from "./datastores.ts";
import { deviceFor, type Device } from "./devices.ts";
import { parseFile } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import type { Disk, DiskSnapshot } from "./resources.ts";
import { describeVms, type Vm } from "./vms.ts";

/** vCenter's limit. VMware advises no more than three, since each slows the disk. */
const MOST_SNAPSHOTS = 32;

export function requireSameName(disk: Disk, recorded: RemovalRef): void {
  const fix =
    "If it is the same disk, give it its old name back. Otherwise correct the PV, or remove it with policy Retain.";
  requireName(disk, recorded, fix);
}

/** `refused` completes "disk … is not". A snapshot that an interrupted clone has left is deleted, and does not count. */
export async function requireNoSnapshots(inventory: Inventory, disk: Disk, refused: string, call: Call): Promise<void> {
  if ((await inventory.temporarySnapshots.clear(disk, call)).length === 0) return;
  throw new Failure("InUse", `disk ${disk.name} is not ${refused}, because it has snapshots`, {
    fix: `Delete its snapshots once nothing needs them: govc disk.snapshot.ls ${disk.firstClassId} lists them.`,
  });
}

/** Why a disk that was not found may exist all the same, if it may. `location` is where it was made, if known. */
export async function checkGone(
  { disks, vms }: Inventory,
  id: string,
  location: string | undefined,
  call: Call,
): Promise<Failure | undefined> {
  // The datastores are listed again, because a disk that is being moved can be missing from both of their lists.
  const { datastores, places, unlisted } = await disks.catalog(call);
  const file = parseFile(id);
  const unproven = (reason: string, fix: string): Failure =>
    new Failure("NotFound", `disk ${id} was not found, but ${reason}`, { fix });
  if (places.has(id))
    return unproven(
      "its datastore still lists it",
      "It may be on the move. If this lasts, run govc disk.ls -R on that datastore.",
    );

  const home = datastores.find(({ name, url }) => (file ? name === file.datastore : url === location));
  // The disk may have been moved to any shared datastore, so an inaccessible shared one could have it. An inaccessible
  // datastore may also hide its URL, so if the disk's own is not found, any inaccessible one could be it.
  const hiding = unlisted.filter(
    ({ url, isAccessible, hosts }) => url === home?.url || (!isAccessible && (hosts.size > 1 || !home)),
  );
  if (hiding.length > 0) {
    return unproven(
      `it may be on a datastore that cannot be read: ${namesOf(hiding)}`,
      "Reconnect that datastore and check the user's privileges on it, or remove it from vCenter if it is lost.",
    );
  }
  if (!home && (file || location !== undefined)) {
    return unproven(
      `this vCenter does not show the datastore ${file?.datastore ?? location} that it was on`,
      "Check that the Secret leads to the right vCenter and datacenters. If the datastore is gone for good, set the PV's policy to Retain and delete it.",
    );
  }
  // A datastore's list of disks can lack a disk whose files exist, so the VMs are asked too.
  const holders = await vms.holdersOf(file ? { path: file.path } : { firstClassId: id }, call);
  if (holders.length === 0) return undefined;
  return unproven(
    `${describeVms(holders)} still has it`,
    "Have vCenter list it again: run govc disk.ls -R on its datastore.",
  );
}

export async function requireGone(
  inventory: Inventory,
  { id, location }: { id: string; location?: string },
  call: Call,
): Promise<void> {
  const doubt = await checkGone(inventory, id, location, call);
  if (doubt) throw doubt;
}

/** `what` completes "cannot be". */
export function requireFirstClass({ firstClassId, path }: Disk, what: string): void {
  if (firstClassId) return;
  const [, datastore, file] = /^\[(.*?)\] (.*)$/.exec(path) ?? [];
  // With its path as its name, the disk is still found after a snapshot or a move.
  const command = `govc disk.register -ds ${[datastore, file, path].map((text = "") => `'${text.replaceAll("'", "'\\''")}'`).join(" ")}`;
  throw invalid(
    `${path} is a plain VMDK, which cannot be ${what}`,
    `The PV can stay as it is. Make the VMDK a first-class disk with: ${command}`,
  );
}

export async function requireDisk(inventory: Inventory, id: string, call: Call): Promise<Disk> {
  const disk = await inventory.disks.get(id, call);
  if (disk) return disk;
  const lost = new Failure("NotFound", `disk ${id} is on none of the datastores`, {
    fix: "Look in the back end's log for who removed the disk. If it is really gone, restore it from a backup, or recreate the claim to start with an empty one. Stowage never puts an empty disk in its place.",
  });
  throw (await checkGone(inventory, id, undefined, call)) ?? lost;
}

/** Why vCenter would take no snapshot of a disk that has these holders and snapshots, if it would not. */
export function checkSnapshottable(
  disk: Disk,
  holders: readonly Vm[],
  snapshots: readonly DiskSnapshot[],
): Failure | undefined {
  if (snapshots.length >= MOST_SNAPSHOTS) {
    return new Failure("Refused", `disk ${disk.name} has ${MOST_SNAPSHOTS} snapshots, which is vCenter's limit`, {
      fix: "Delete one that is not needed.",
    });
  }
  // A backup proxy reads a disk as `independent_nonpersistent`, and holds none of its data.
  const independent = holders.filter(
    ({ devices }) => deviceFor(disk, devices)?.backing?.diskMode === "independent_persistent",
  );
  if (independent.length === 0) return undefined;
  const cause = `${describeVms(independent)} has disk ${disk.name} as an independent disk, which snapshots leave out`;
  return new Failure("InUse", cause, {
    fix: "Stop the pod until the disk is detached, or move it to another node. Stowage attaches it as dependent from then on.",
  });
}

/** vCenter neither detaches nor grows a disk that a snapshot of its VM includes. */
export function requireOutsideSnapshots(vm: Vm, { key, backing }: Device, refused: string): void {
  if (!vm.snapshotDisks.some((disk) => disk.key === key)) return;
  throw new Failure("InUse", `${backing?.fileName} cannot be ${refused}, because a snapshot of VM ${vm.name} has it`, {
    fix: "Delete the VM's snapshots, once no backup is reading them. Do not revert to one, which would roll the volume back.",
  });
}

/**
 * A VM's snapshot depends on the disk's file, even after the VM has lost the disk. Writing to that file, growing it or
 * deleting it would spoil the snapshot, and whatever the VM wrote after it. `refused` completes "disk … is not".
 */
export async function requireNoVmSnapshot({ vms }: Inventory, disk: Disk, refused: string, call: Call): Promise<void> {
  const [vm] = (await vms.withSnapshotOf(disk, call)).filter(({ devices }) => !deviceFor(disk, devices));
  if (!vm) return;
  throw new Failure("InUse", `disk ${disk.name} is not ${refused}, because a snapshot of VM ${vm.name} still has it`, {
    fix: "That snapshot may hold newer data than the disk does. Look at it in vCenter, and delete it once nothing needs it.",
  });
}
