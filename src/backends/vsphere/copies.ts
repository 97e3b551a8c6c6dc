// Restores and clones. Neither takes a size. A copy stays on its source's datastore if its class allows that.
import { Failure, invalid } from "../../base/failure.ts";
import type { Call, Source, VolumeSpec } from "../backend.ts";
import { isThin, type Settings } from "./class-parameters.ts";
import { backingOn, wholeMebibytes, type CreateRequest, type Creation } from "./create.ts";
import { requireRoom, type Datastore } from "./datastores.ts";
import { diskNameOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { objectionTo, place } from "./placement.ts";
import { profileOf } from "./policies.ts";
import { checkSnapshottable, requireDisk, requireFirstClass } from "./proofs.ts";
import { about, type Disk } from "./resources.ts";
import { describeVms } from "./vms.ts";

/** What is known of a copy before the request that makes it is chosen. */
interface Copy {
  spec: VolumeSpec<Settings>;
  disk: Disk;
  /** The source's datastore, freshly read. */
  home: Datastore;
  policyId?: string;
  /** Why the class rules that datastore out, if it does. */
  misplacement?: string;
}

export async function planCopy(
  inventory: Inventory,
  spec: VolumeSpec<Settings>,
  source: Source,
  call: Call,
): Promise<Creation> {
  const { datastores, policies } = inventory;
  const { bytes, settings } = spec;
  wholeMebibytes(bytes);
  const disk = await requireDisk(inventory, source.kind === "snapshot" ? source.sourceId : source.id, call);
  requireFirstClass(disk, "cloned");
  const all = await datastores.all(call);
  const home = all.find(({ url }) => url === disk.datastore.url) ?? disk.datastore;
  const misplacement = await objectionTo(inventory, home, spec, call);
  const named = settings.policy === undefined ? undefined : await policies.named(settings.policy, all, call);
  // A copy with no policy gets its datastore's default, which would decrypt it.
  const policyId = named?.id ?? (disk.isEncrypted ? await policies.idOn(disk, call) : undefined);
  const copy = { spec, disk, home, policyId, misplacement };
  if (source.kind === "volume") return planClone(inventory, copy, call);

  const conflict = conflictOfRestore(copy);
  const fix = "Restore it with a class that suits the snapshot. A clone of that claim can then have this class.";
  if (conflict) throw invalid(conflict, fix);
  requireRoom(home, bytes, disk.isThin);
  return { datastore: home, policyId, ...fromSnapshot(copy, source.id.split("+")[1] ?? "") };
}

async function planClone(inventory: Inventory, copy: Copy, call: Call): Promise<Creation> {
  const { spec, disk, home, policyId, misplacement } = copy;
  const { owner, bytes, settings } = spec;
  const datastore = misplacement ? (await place(inventory, spec, call)).datastore : home;
  const holders = await inventory.vms.holdersOf(disk, call);
  const running = holders.filter(({ power }) => power !== "down");
  const isHeldUnseen = holders.length === 0 && disk.consumers.length > 0;
  if (running.length === 0 && !isHeldUnseen) {
    requireRoom(datastore, bytes, isThin(settings));
    const backingSpec = backingOn(datastore, settings);
    const clone = { backingSpec, profile: profileOf(policyId), name: diskNameOf(owner), keepAfterDeleteVm: true };
    return { method: "CloneVStorageObject_Task", datastore, policyId, fields: about(disk, { spec: clone }) };
  }

  const conflict = conflictOfRestore(copy);
  if (conflict) {
    const users = describeVms(running) || "a VM that this user may not see";
    throw new Failure("InUse", `${users} has disk ${disk.name}, so it is cloned from a snapshot, but ${conflict}`, {
      fix: "Stop the source's pod, and the clone goes ahead once the disk is detached. Or use the source's class.",
    });
  }
  const obstacle = checkSnapshottable(disk, holders, await inventory.temporarySnapshots.clear(disk, call));
  if (obstacle) throw obstacle.with({ message: `a disk in use is cloned from a snapshot, but ${obstacle.message}` });
  requireRoom(home, bytes, disk.isThin);
  return { datastore: home, policyId, inUse: disk, requestFor: (snapshotId) => fromSnapshot(copy, snapshotId) };
}

/** vCenter takes neither a datastore nor a format for a disk that it makes from a snapshot. */
function conflictOfRestore({ spec: { settings }, disk, home, misplacement }: Copy): string | undefined {
  if (misplacement) return `vCenter restores a snapshot only on its own datastore ${home.name}, and ${misplacement}`;
  if (isThin(settings) || !disk.isThin) return undefined;
  return `vCenter restores a snapshot of a thin disk only as thin, and the class has diskformat ${settings.format}`;
}

function fromSnapshot({ spec: { owner }, disk, policyId }: Copy, id: string): CreateRequest {
  const fields = about(disk, { snapshotId: { id }, name: diskNameOf(owner), profile: profileOf(policyId) });
  return { method: "CreateDiskFromSnapshot_Task", fields };
}
