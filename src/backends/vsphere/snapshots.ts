// Snapshots of first-class disks. vCenter chooses their ids, and takes a second snapshot if a request is repeated, so
// the description serves as the owner's mark.
import { mapLimited } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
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
import { CHECK_ADDRESS, VCENTER } from "./faults.ts";
import { diskNameOf, ownerOf, parseSnapshotId } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { requireDisk, requireFirstClass, requireGone } from "./proofs.ts";
import { about, type Disk } from "./resources.ts";
import { wrappedId } from "./shapes.ts";

const PARALLEL_READS = 8;
/** Backup products snapshot whole VMs, and those tasks end in the same verb, so they are excluded. */
const DISK_SNAPSHOTS = /^(?!VirtualMachine\.).*createSnapshot$/i;
/** vCenter's limit. VMware advises no more than three, since each slows the disk. */
const MOST_SNAPSHOTS = 32;

export class Snapshots implements Store<SnapshotSpec, Snapshot, SnapshotRef> {
  readonly #inventory: Inventory;

  constructor(inventory: Inventory) {
    this.#inventory = inventory;
  }

  async create({ owner, source }: SnapshotSpec, change: Change): Promise<Snapshot> {
    const { tasks } = this.#inventory;
    const disk = await requireDisk(this.#inventory, source.id, change);
    requireFirstClass(disk, "snapshotted");
    if ((await this.#of(disk, change)).length >= MOST_SNAPSHOTS) {
      throw new Failure("Refused", `disk ${disk.name} has ${MOST_SNAPSHOTS} snapshots, which is vCenter's limit`, {
        fix: "Delete one that is not needed.",
      });
    }
    const name = diskNameOf(owner);
    const [fields, guard] = [about(disk, { description: name }), inTime(change, VCENTER)];
    const purpose = `take a snapshot of disk ${disk.name}`;
    const result = await tasks.run({ method: "VStorageObjectCreateSnapshot_Task", fields, guard, purpose }, change);
    const id = wrappedId.safeParse(result).data;
    if (id) return { ...partsOf(disk, id), name, owner, createdAt: Date.now() };
    throw new Failure("BadReply", `vCenter did not describe the new snapshot of disk ${disk.name}`, {
      fix: CHECK_ADDRESS,
      outcome: "unknown-delivered",
    });
  }

  find(owner: Owner, call: FindCall): Promise<Snapshot[]> {
    const { tasks, disks } = this.#inventory;
    const candidates = async (): Promise<Snapshot[]> => {
      if (!call.sourceId) return (await this.list(call)).items;
      const disk = await disks.get(call.sourceId, call);
      return disk ? this.#of(disk, call) : requireGone(this.#inventory, { id: call.sourceId }, call).then(() => []);
    };
    return searchPastDeadline(call, VCENTER, async () => {
      if (call.earlier) await tasks.waitForOthers(DISK_SNAPSHOTS, call);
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
    const [diskId = "", snapshotId] = id.split("+");
    // A delete that was sent before a crash may still be running, and a second one would fail.
    await tasks.waitForOthers(/deleteSnapshot$/i, job);
    const disk = await this.#diskOf(id, job);
    if (!disk) return requireGone(this.#inventory, { id: diskId, location }, job);
    const snapshot = (await this.#of(disk, job)).find((one) => one.id === id);
    if (!snapshot) return;
    const [fields, purpose] = [
      about(disk, { snapshotId: { id: snapshotId } }),
      `delete a snapshot of disk ${disk.name}`,
    ];
    await tasks.run({ method: "DeleteSnapshot_Task", fields, guard: () => job.confirm(snapshot), purpose }, job);
  }

  async #diskOf(snapshotId: string, call: Call): Promise<Disk | undefined> {
    const [diskId] = parseSnapshotId(snapshotId)?.split("+") ?? [];
    return diskId === undefined ? undefined : this.#inventory.disks.get(diskId, call);
  }

  async #of(disk: Disk, call: Call): Promise<Snapshot[]> {
    return (await this.#inventory.disks.snapshotsOf(disk, call)).map(({ id, description = "", createTime }) => ({
      ...partsOf(disk, id),
      name: description || id,
      owner: ownerOf(description),
      createdAt: Date.parse(createTime),
    }));
  }
}

/** A disk cannot grow while it has a snapshot, so the two have one size. */
function partsOf({ firstClassId = "", datastore, bytes }: Disk, id: string): Omit<Snapshot, "name" | "createdAt"> {
  return { id: `${firstClassId}+${id}`, sourceId: firstClassId, location: datastore.url, bytes };
}
