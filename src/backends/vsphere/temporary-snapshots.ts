// A running VM locks its disks, so a disk in use is cloned from a snapshot that exists only for that clone.
import { LRUCache } from "lru-cache";
import { asFailure } from "../../base/failure.ts";
import { KeyedMutex } from "../../base/keyed-mutex.ts";
import type { Call, Change, Owner } from "../backend.ts";
import { inTime } from "../shared/deadline.ts";
import type { Disks } from "./disks.ts";
import { VCENTER } from "./faults.ts";
import { isTemporary, temporaryNameOf } from "./identity.ts";
import type { Disk, DiskSnapshot } from "./resources.ts";
import { deleteSnapshot, SNAPSHOT_CREATES, SNAPSHOT_DELETES, takeSnapshot } from "./snapshot-tasks.ts";
import type { Tasks } from "./tasks.ts";

const RESTORES = /createDiskFromSnapshot$/i;

export class TemporarySnapshots {
  readonly #disks: Disks;
  readonly #tasks: Tasks;
  /** By disk. It keeps a clean-up from deleting the snapshot that a clone is about to read. */
  readonly #mutex = new KeyedMutex();
  /** The source of each recent clone, by owner. The search for a late create has no record that would name it. */
  readonly #sources = new LRUCache<string, string>({ max: 1_000 });

  constructor(disks: Disks, tasks: Tasks) {
    this.#disks = disks;
    this.#tasks = tasks;
  }

  /**
   * Runs `copy` on a new snapshot, and deletes that afterwards. Once the snapshot exists, no failure has a known
   * outcome. The attempt therefore stays on record until a search has run `clearAfter`.
   */
  async use<T>(disk: Disk, owner: Owner, change: Change, copy: (snapshotId: string) => Promise<T>): Promise<T> {
    const description = temporaryNameOf(owner);
    this.#sources.set(description, disk.id);
    return this.#exclusively(disk, change, async () => {
      const id = await takeSnapshot(this.#tasks, { disk, description, guard: inTime(change, VCENTER) }, change);
      try {
        const made = await copy(id);
        await this.#delete(disk, id, change);
        return made;
      } catch (error) {
        change.signal.throwIfAborted();
        const failure = asFailure(error);
        throw failure.outcome === "known" ? failure.with({ outcome: "unknown-delivered" }) : failure;
      }
    });
  }

  /**
   * Deletes the snapshot that an interrupted clone has left, if any. A request to copy it that is still on its way can
   * then make nothing. `knownId` is the source, if the caller or the attempt on record names it.
   */
  async clearAfter(owner: Owner, knownId: string | undefined, call: Call): Promise<void> {
    const name = temporaryNameOf(owner);
    const sourceId = knownId ?? this.#sources.get(name);
    if (!sourceId) return;
    this.#sources.set(name, sourceId);
    await this.#tasks.waitForOthers(SNAPSHOT_CREATES, call);
    const source = await this.#disks.get(sourceId, call);
    if (source) await this.clear(source, call);
  }

  /** Deletes the temporary snapshots that no clone is reading, and resolves with the disk's other snapshots. */
  async clear(disk: Disk, call: Call): Promise<DiskSnapshot[]> {
    const isLeftOver = ({ description = "" }: DiskSnapshot): boolean => isTemporary(description);
    const all = await this.#disks.snapshotsOf(disk, call);
    if (!all.some(isLeftOver)) return all;
    await this.#exclusively(disk, call, async () => {
      // This process's predecessor may have started a copy of the snapshot, or its delete.
      for (const kind of [RESTORES, SNAPSHOT_DELETES]) await this.#tasks.waitForOthers(kind, call);
      const leftOver = (await this.#disks.snapshotsOf(disk, call)).filter(isLeftOver);
      for (const { id } of leftOver) await this.#delete(disk, id, call);
    });
    return all.filter((snapshot) => !isLeftOver(snapshot));
  }

  #delete(disk: Disk, id: string, call: Call): Promise<void> {
    return deleteSnapshot(this.#tasks, { disk, id, guard: () => undefined }, call);
  }

  #exclusively<T>({ firstClassId = "" }: Disk, { signal }: Call, work: () => Promise<T>): Promise<T> {
    return this.#mutex.run(firstClassId, signal, work);
  }
}
