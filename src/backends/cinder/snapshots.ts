// Cinder's snapshots. As with volumes, each create request makes a new one, and those of another project answer 404.
import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import type {
  Call,
  Change,
  FindCall,
  Owner,
  RemoveJob,
  Snapshot,
  SnapshotRef,
  SnapshotSpec,
  Store,
} from "../backend.ts";
import { searchPastDeadline } from "../shared/deadline.ts";
import { HELD_RETRY_MS } from "../shared/disks.ts";
import { Pending, waitFor } from "../shared/polling.ts";
import type { Cloud } from "./cloud.ts";
import { followCreate, submit } from "./changes.ts";
import { markOf, snapshotMarks, snapshotMetadataOf, snapshotNameOf } from "./identity.ts";
import { listAll } from "./lists.ts";
import { requireSameProject } from "./remove.ts";
import { parseTime } from "./volumes.ts";
import { awaitCopyable, TIMING } from "./statuses.ts";

/** A backup is made from a snapshot, which can be restored meanwhile. */
const USABLE = ["available", "backing-up"];

const OFF_ON_NFS = "Cinder's NFS driver takes snapshots only with nfs_snapshot_support turned on.";

const Item = z.object({
  id: z.string(),
  name: z.nullish(z.string()),
  status: z.string(),
  size: z.int(),
  volume_id: z.string(),
  metadata: z.record(z.string(), z.string()),
  created_at: z.string(),
});
type Item = z.infer<typeof Item>;
const One = z.object({ snapshot: Item });

export class Snapshots implements Store<SnapshotSpec, Snapshot, SnapshotRef> {
  readonly #cloud: Cloud;

  constructor(cloud: Cloud) {
    this.#cloud = cloud;
  }

  create(spec: SnapshotSpec, change: Change): Promise<Snapshot> {
    return this.take(spec, snapshotNameOf(spec.owner), change);
  }

  async take({ owner, source, needsDetached }: SnapshotSpec, name: string, change: Change): Promise<Snapshot> {
    const cloud = this.#cloud;
    const { status } = await awaitCopyable(cloud, source.id, change);
    if (needsDetached && status === "in-use") {
      throw new Failure("InUse", `volume ${source.id} is attached, and force-create is false`, {
        fix: 'Stop the pods that use it, or set force-create to "true".',
      });
    }
    // Without `force`, Cinder refuses a volume that is attached.
    const metadata = snapshotMetadataOf(owner, cloud.clusterName);
    const snapshot = { volume_id: source.id, name, metadata, force: !needsDetached };
    const accepted = await submit(cloud, change, (guard) =>
      cloud.cinder.read({ method: "POST", route: "/snapshots", body: { snapshot }, guard }, One, change),
    );
    const { id } = accepted.snapshot;
    return followCreate(
      cloud,
      {
        kind: "snapshot",
        id,
        waitUntilMade: () => this.#waitWhile(id, "creating", change),
        convert: (made) => this.#toSnapshot(made, change),
        remove: () => this.#delete(id, change),
        explain: async (failure) => failure.with({ fix: `${failure.fix} ${OFF_ON_NFS}` }),
      },
      change,
    );
  }

  find(owner: Owner, call: FindCall): Promise<Snapshot[]> {
    return searchPastDeadline(call, "Cinder", async () => {
      const found: Snapshot[] = [];
      for (const listed of await this.#list({ metadata: JSON.stringify(markOf(owner)) }, call)) {
        const mark = snapshotMarks(listed.name ?? "", listed.metadata).owner;
        if (mark?.tag !== owner.tag || mark.uid !== owner.uid) continue;
        if (listed.volume_id !== (call.sourceId ?? listed.volume_id)) continue;
        const item = listed.status === "creating" ? await this.#waitWhile(listed.id, "creating", call) : listed;
        if (!item || item.status === "deleting") continue;
        // While the create's outcome is unknown, no content has reported the snapshot as ready, so a failed one can be
        // deleted.
        const isFailedCreate = item.status === "error" && call.earlier && !call.isRecorded(item.id);
        if (isFailedCreate) await this.#delete(item.id, call);
        else found.push(await this.#toSnapshot(item, call));
      }
      return found;
    });
  }

  /** Deletes the snapshots that `take` has made for this owner under a name that is not the usual one. */
  async discard(owner: Owner, name: string, call: Call): Promise<void> {
    for (const listed of await this.#list({ name }, call)) {
      const mark = snapshotMarks(listed.name ?? "", listed.metadata).copiedMark;
      if (listed.name !== name || mark?.tag !== owner.tag || mark.uid !== owner.uid) continue;
      const item = listed.status === "creating" ? await this.#waitWhile(listed.id, "creating", call) : listed;
      if (item?.status === "backing-up") throw unusable(item);
      if (item && item.status !== "deleting") await this.#delete(item.id, call);
    }
  }

  async get(id: string, call: Call): Promise<Snapshot | undefined> {
    const item = await this.#read(id, call);
    return item && this.#toSnapshot(item, call);
  }

  async list(call: Call): Promise<{ items: Snapshot[]; unreadable: [] }> {
    const lasting = (await this.#list({}, call)).filter(({ status }) => status !== "deleting");
    return { items: await Promise.all(lasting.map((item) => this.#toSnapshot(item, call))), unreadable: [] };
  }

  async remove(ref: SnapshotRef, job: RemoveJob<Snapshot>): Promise<void> {
    const item = await waitFor(job, TIMING, async () => {
      const latest = await this.#read(ref.id, job);
      return latest && ["creating", "deleting", "backing-up"].includes(latest.status) ? stillBusy(latest) : latest;
    });
    if (!item) return requireSameProject(this.#cloud, "snapshot", ref, job);
    if (item.status === "error_deleting") throw unusable(item);
    await this.#delete(ref.id, job, async () => job.confirm(await this.#toSnapshot(item, job)), job.ended);
  }

  async #delete(id: string, call: Call, guard?: () => Promise<void>, accepted?: () => void): Promise<void> {
    await this.#cloud.cinder.delete({ route: "/snapshots/:id", ids: [id], guard }, call);
    accepted?.();
    const left = await this.#waitWhile(id, "deleting", call);
    if (!left) return;
    if (left.status === "error_deleting") throw unusable(left);
    throw new Failure("InUse", `Cinder's storage declined to delete snapshot ${id}, which is ${left.status} again`, {
      fix: "On some storage, volumes that were restored from it depend on it. The delete goes ahead once they are gone.",
      retryAfterMs: HELD_RETRY_MS,
    });
  }

  #waitWhile(id: string, status: string, call: Call): Promise<Item | undefined> {
    return waitFor(call, TIMING, async () => {
      const item = await this.#read(id, call);
      return item?.status === status ? stillBusy(item) : item;
    });
  }

  async #read(id: string, call: Call): Promise<Item | undefined> {
    return (await this.#cloud.cinder.find({ route: "/snapshots/:id", ids: [id] }, One, call))?.snapshot;
  }

  #list(query: Record<string, string>, call: Call): Promise<Item[]> {
    return listAll(this.#cloud.cinder, { route: "/snapshots/detail", query }, "snapshots", Item, call);
  }

  async #toSnapshot(item: Item, call: Call): Promise<Snapshot> {
    return {
      id: item.id,
      name: item.name || item.id,
      location: await this.#cloud.cinder.location(call),
      sourceId: item.volume_id,
      bytes: item.size * GIB,
      createdAt: parseTime(item.created_at),
      ...snapshotMarks(item.name ?? "", item.metadata),
      fault: USABLE.includes(item.status) ? undefined : unusable(item),
    };
  }
}

function unusable({ id, status }: Item): Failure {
  return new Failure("Busy", `snapshot ${id} is in status ${status}`, {
    fix: `If this lasts, an administrator finds the cause in cinder-volume's log, and resets the status with \`openstack volume snapshot set --state STATE ${id}\`.`,
  });
}

function stillBusy(item: Item): Pending {
  return new Pending(`Waiting for snapshot ${item.id}, which is ${item.status}.`, unusable(item));
}
