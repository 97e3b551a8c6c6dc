// Snapshots of first-class disks. vCenter chooses their ids, and takes a second snapshot if a request is repeated, so
// the description serves as the owner's mark.
import { mapLimited } from "../../base/async.ts";
import type {
  Call,
  Change,
  FindCall,
  Listing,
  Owner,
  RemoveJob,
  Snapshot,
  SnapshotRef,
  SnapshotSpec,
  Store,
} from "../backend.ts";
import { inTime, searchPastDeadline } from "../shared/deadline.ts";
import { isSidecarName } from "../shared/marks.ts";
import { VCENTER } from "./faults.ts";
import { diskNameOf, ownerOf, parseSnapshotId } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { checkSnapshottable, requireDisk, requireFirstClass, requireGone } from "./proofs.ts";
import type { Disk } from "./resources.ts";
import { deleteSnapshot, SNAPSHOT_CREATES, SNAPSHOT_DELETES, takeSnapshot } from "./snapshot-tasks.ts";

const PARALLEL_READS = 8;

export class Snapshots implements Store<SnapshotSpec, Snapshot, SnapshotRef> {
  readonly #inventory: Inventory;

  constructor(inventory: Inventory) {
    this.#inventory = inventory;
  }

  async create({ owner, source }: SnapshotSpec, change: Change): Promise<Snapshot> {
    const { tasks, vms, temporarySnapshots } = this.#inventory;
    const disk = await requireDisk(this.#inventory, source.id, change);
    requireFirstClass(disk, "snapshotted");
    const [holders, others] = await Promise.all([vms.holdersOf(disk, change), temporarySnapshots.clear(disk, change)]);
    const obstacle = checkSnapshottable(disk, holders, others);
    if (obstacle) throw obstacle;
    const name = diskNameOf(owner);
    const id = await takeSnapshot(tasks, { disk, description: name, guard: inTime(change, VCENTER) }, change);
    return { ...partsOf(disk, id), name, owner, createdAt: Date.now() };
  }

  find(owner: Owner, call: FindCall): Promise<Snapshot[]> {
    const { tasks, disks } = this.#inventory;
    const candidates = async (): Promise<Snapshot[]> => {
      if (!call.sourceId) return (await this.list(call)).items;
      const disk = await disks.get(call.sourceId, call);
      return disk ? this.#of(disk, call) : requireGone(this.#inventory, { id: call.sourceId }, call).then(() => []);
    };
    return searchPastDeadline(call, VCENTER, async () => {
      if (call.earlier) await tasks.waitForOthers(SNAPSHOT_CREATES, call);
      return (await candidates()).filter(({ name }) => name === diskNameOf(owner));
    });
  }

  async get(id: string, call: Call): Promise<Snapshot | undefined> {
    const disk = await this.#diskOf(id, call);
    return disk && (await this.#of(disk, call)).find((snapshot) => snapshot.id === id);
  }

  async list(call: Call): Promise<Listing<Snapshot>> {
    const { items, unreadable } = await this.#inventory.disks.list(call);
    return { items: (await mapLimited(items, PARALLEL_READS, (disk) => this.#of(disk, call))).flat(), unreadable };
  }

  async remove({ id, location }: SnapshotRef, job: RemoveJob<Snapshot>): Promise<void> {
    const { tasks } = this.#inventory;
    const [diskId = "", snapshotId = ""] = id.split("+");
    // A delete that was sent before a crash may still be running, and a second one would fail.
    await tasks.waitForOthers(SNAPSHOT_DELETES, job);
    const disk = await this.#diskOf(id, job);
    if (!disk) return requireGone(this.#inventory, { id: diskId, location }, job);
    const snapshot = (await this.#of(disk, job)).find((one) => one.id === id);
    if (snapshot) await deleteSnapshot(tasks, { disk, id: snapshotId, guard: () => job.confirm(snapshot) }, job);
  }

  async #diskOf(snapshotId: string, call: Call): Promise<Disk | undefined> {
    const [diskId] = parseSnapshotId(snapshotId)?.split("+") ?? [];
    return diskId === undefined ? undefined : this.#inventory.disks.get(diskId, call);
  }

  async #of(disk: Disk, call: Call): Promise<Snapshot[]> {
    return (await this.#inventory.disks.snapshotsOf(disk, call)).map(({ id, description = "", createTime }) => ({
      ...partsOf(disk, id),
      name: description || id,
      ...(isSidecarName(description ?? "") && { replacedCluster: "" }),
      owner: ownerOf(description),
      createdAt: Date.parse(createTime),
    }));
  }
}

/** A disk cannot grow while it has a snapshot, so the two have one size. */
function partsOf({ firstClassId = "", datastore, bytes }: Disk, id: string): Omit<Snapshot, "name" | "createdAt"> {
  return { id: `${firstClassId}+${id}`, sourceId: firstClassId, location: datastore.url, bytes };
}
