// Cinder's backups. Each is made from a temporary snapshot, so that its volume can be detached meanwhile.
import * as z from "zod/mini";
import { asFailure, Failure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import type { Call, Change, FindCall, Owner, RemoveJob, Snapshot, SnapshotRef, SnapshotSpec } from "../backend.ts";
import { searchPastDeadline } from "../shared/deadline.ts";
import { HELD_RETRY_MS } from "../shared/disks.ts";
import { Pending, rethrowAsDelivered, waitFor } from "../shared/polling.ts";
import { submit } from "./changes.ts";
import type { Cloud } from "./cloud.ts";
import { snapshotMarks, snapshotMetadataOf, snapshotNameOf } from "./identity.ts";
import { listAll } from "./lists.ts";
import { requireSameProject } from "./remove.ts";
import { isRefusal } from "./replies.ts";
import type { Snapshots } from "./snapshots.ts";
import { parseTime } from "./volumes.ts";

const NEEDED_MICROVERSION = 51;
/** The time that cinder-csi allows a backup. Stowage goes on waiting after it, and warns. */
const USUAL = { seconds: 30, secondsPerGib: 20 };
const LONGEST_POLL_GAP_MS = 10_000;
/** Each try copies the whole volume. */
const RETRY_FAILED_BACKUP_MS = 60_000;
const CHECK_THE_SERVICE =
  "An administrator checks cinder-backup with `openstack volume service list`, and finds the cause in its log.";

const Item = z.object({
  id: z.string(),
  name: z.nullish(z.string()),
  status: z.string(),
  size: z.nullish(z.int()),
  volume_id: z.string(),
  metadata: z.nullish(z.record(z.string(), z.string())),
  fail_reason: z.nullish(z.string()),
  has_dependent_backups: z.nullish(z.boolean()),
  created_at: z.string(),
  /** When its snapshot was taken. */
  data_timestamp: z.nullish(z.string()),
});
type Item = z.infer<typeof Item>;
const One = z.object({ backup: Item });
const Accepted = z.object({ backup: z.object({ id: z.string() }) });

const temporaryNameOf = ({ uid }: Owner): string => `backup-source-${uid}`;

export async function requireBackups({ cinder }: Cloud, call: Call): Promise<void> {
  const minor = await cinder.microversion(call);
  if (minor >= NEEDED_MICROVERSION) return;
  throw new Failure("Refused", `Cinder offers API version 3.${minor}, and backups need 3.${NEEDED_MICROVERSION}`, {
    fix: "Use a cloud that runs OpenStack Rocky or later, or take snapshots instead.",
  });
}

interface Transfer<T> {
  /** Completes "Cinder is …". */
  doing: string;
  bytes: number;
  secondsPerGib?: number;
  read(): Promise<T | undefined>;
}

/** Waits for as long as an item has the status that it has while its data is copied. */
export function awaitTransfer<T extends { status: string }>(
  { doing, bytes, secondsPerGib = USUAL.secondsPerGib, read }: Transfer<T>,
  status: string,
  call: Call,
): Promise<T | undefined> {
  const seconds = USUAL.seconds + Math.ceil(bytes / GIB) * secondsPerGib;
  const slow = new Failure("Busy", `Cinder has been ${doing} for more than ${seconds} s`, {
    fix: `Stowage goes on waiting. If the copy has stopped: ${CHECK_THE_SERVICE}`,
  });
  const gapMs = (_: number, ageMs: number): number => Math.min(LONGEST_POLL_GAP_MS, 200 + ageMs / 10);
  return waitFor(call, { gapMs, warnAfterMs: seconds * 1000 }, async () => {
    const item = await read();
    return item?.status === status ? new Pending(`Cinder is ${doing}.`, slow) : item;
  });
}

export class Backups {
  readonly #cloud: Cloud;
  readonly #snapshots: Snapshots;

  constructor(cloud: Cloud, snapshots: Snapshots) {
    this.#cloud = cloud;
    this.#snapshots = snapshots;
  }

  async create(spec: SnapshotSpec, change: Change): Promise<Snapshot> {
    await requireBackups(this.#cloud, change);
    // Without a backup service Cinder cannot even delete a failed backup, so each new try would leave one more.
    const failed = (await this.#ownedBy(spec.owner, change)).find(({ status }) => status === "error");
    if (failed) throw this.#faultOf(failed);
    const snapshot = await this.#snapshots.take(spec, temporaryNameOf(spec.owner), change);
    // From here on only a search may call the attempt over, since that is what removes the temporary snapshot.
    return this.#backUp(spec, snapshot, change).catch((error: unknown) => {
      if (asFailure(error).outcome === "unknown") throw error;
      return rethrowAsDelivered(error, change);
    });
  }

  async #backUp(
    { owner, source, backup: wanted }: SnapshotSpec,
    snapshot: Snapshot,
    change: Change,
  ): Promise<Snapshot> {
    const cloud = this.#cloud;
    const backup = {
      volume_id: source.id,
      snapshot_id: snapshot.id,
      name: snapshotNameOf(owner),
      metadata: snapshotMetadataOf(owner, cloud.clusterName),
      availability_zone: wanted?.zone,
    };
    const accepted = await submit(cloud, await change.renew(), (guard) =>
      cloud.cinder.read({ method: "POST", route: "/backups", body: { backup }, guard }, Accepted, change),
    );
    const { id } = accepted.backup;
    const item = await this.#awaitMade(id, source, change, wanted?.secondsPerGib);
    if (!item)
      throw new Failure("Conflict", `backup ${id} vanished while Cinder was making it`, { fix: CHECK_THE_SERVICE });
    if (item.status === "error") throw this.#faultOf(item);
    await this.#snapshots.discard(owner, temporaryNameOf(owner), change);
    return this.#toSnapshot(item, change);
  }

  /** It also finishes what an interrupted create has left, so no create of this owner may be running. */
  async find(owner: Owner, call: FindCall): Promise<Snapshot[]> {
    let hasStuckFailure = false;
    const found = await searchPastDeadline(call, "Cinder", async () => {
      const usable: Snapshot[] = [];
      for (const listed of await this.#ownedBy(owner, call)) {
        if (listed.volume_id !== (call.sourceId ?? listed.volume_id)) continue;
        const source = { id: listed.volume_id, bytes: (listed.size ?? 0) * GIB };
        const item = listed.status === "creating" ? await this.#awaitMade(listed.id, source, call) : listed;
        if (!item || item.status === "deleting") continue;
        // While the create's outcome is unknown, no content has reported the backup as ready.
        const isFailedCreate = item.status === "error" && call.earlier && !call.isRecorded(item.id);
        if (!isFailedCreate) usable.push(await this.#toSnapshot(item, call));
        else if (!(await this.#delete(item.id, call))) hasStuckFailure = true;
      }
      return usable;
    });
    // Cinder leaves the snapshot of a backup that it could not schedule in a status that only an administrator can end.
    if (!hasStuckFailure) await this.#snapshots.discard(owner, temporaryNameOf(owner), call);
    return found;
  }

  /** A cloud's policy may hide backups from a user, who then has none. */
  async get(id: string, call: Call): Promise<Snapshot | undefined> {
    const item = await this.#read(id, call).catch(unlessForbidden);
    return item && this.#toSnapshot(item, call);
  }

  async list(call: Call): Promise<Snapshot[]> {
    const items = (await this.#list({}, call).catch(unlessForbidden)) ?? [];
    return Promise.all(items.filter(({ status }) => status !== "deleting").map((item) => this.#toSnapshot(item, call)));
  }

  async remove(ref: SnapshotRef, job: RemoveJob<Snapshot>): Promise<void> {
    const { id } = ref;
    const item = await this.#read(id, job);
    if (!item) return requireSameProject(this.#cloud, "backup", ref, job);
    if (item.has_dependent_backups || ["creating", "restoring"].includes(item.status)) {
      const cause = item.has_dependent_backups ? "incremental backups build on it" : `it is ${item.status}`;
      throw new Failure("InUse", `backup ${id} is not deleted, because ${cause}`, {
        fix: "It is deleted once that has ended.",
        retryAfterMs: HELD_RETRY_MS,
      });
    }
    const guard = async (): Promise<void> => job.confirm(await this.#toSnapshot(item, job));
    if (await this.#delete(id, job, { guard, accepted: job.ended, item })) return;
    throw new Failure("Refused", `Cinder has not deleted backup ${id}`, {
      fix: CHECK_THE_SERVICE,
      retryAfterMs: HELD_RETRY_MS,
    });
  }

  /** Cinder restores a backup to one volume at a time. */
  async awaitRestorable(id: string, call: Call): Promise<void> {
    await waitFor(call, {}, async () => {
      const isBusy = this.#cloud.restoring.has(id) || (await this.#read(id, call))?.status === "restoring";
      return isBusy && new Pending(`Waiting until backup ${id} has been restored to another volume.`);
    });
  }

  /** Resolves with whether it is gone. */
  async #delete(
    id: string,
    call: Call,
    { guard, accepted, item }: { guard?(): Promise<void>; accepted?(): void; item?: Item } = {},
  ): Promise<boolean> {
    if (item?.status !== "deleting") await this.#cloud.cinder.delete({ route: "/backups/:id", ids: [id], guard }, call);
    accepted?.();
    const transfer = {
      doing: `deleting backup ${id}`,
      bytes: (item?.size ?? 0) * GIB,
      read: () => this.#read(id, call),
    };
    return (await awaitTransfer(transfer, "deleting", call)) === undefined;
  }

  #awaitMade(
    id: string,
    source: { id: string; bytes: number },
    call: Call,
    secondsPerGib?: number,
  ): Promise<Item | undefined> {
    const doing = `making backup ${id} of volume ${source.id}`;
    const read = (): Promise<Item | undefined> => this.#read(id, call);
    return awaitTransfer({ doing, bytes: source.bytes, secondsPerGib, read }, "creating", call);
  }

  /** Cinder cannot filter backups by their metadata. */
  async #ownedBy(owner: Owner, call: Call): Promise<Item[]> {
    return (await this.#list({ name: snapshotNameOf(owner) }, call)).filter(({ name, metadata }) => {
      const mark = snapshotMarks(name ?? "", metadata ?? {}).owner;
      return mark?.tag === owner.tag && mark.uid === owner.uid;
    });
  }

  async #read(id: string, call: Call): Promise<Item | undefined> {
    return (await this.#cloud.cinder.find({ route: "/backups/:id", ids: [id] }, One, call))?.backup;
  }

  #list(query: Record<string, string>, call: Call): Promise<Item[]> {
    return listAll(this.#cloud.cinder, { route: "/backups/detail", query }, "backups", Item, call);
  }

  #faultOf({ id, status, fail_reason: reason }: Item): Failure {
    const cause = `backup ${id} is in status ${status}${reason ? `: ${this.#cloud.quote(reason)}` : ""}`;
    const isUnscheduled = /Service not found/.test(reason ?? "");
    const fix = isUnscheduled
      ? `The cloud runs no cinder-backup in that zone. Have an administrator start one, delete this backup, and reset the status of the volume and of its temporary snapshot, which Cinder leaves wrong in this case.`
      : CHECK_THE_SERVICE;
    return new Failure("Refused", cause, { fix, retryAfterMs: RETRY_FAILED_BACKUP_MS });
  }

  async #toSnapshot(item: Item, call: Call): Promise<Snapshot> {
    return {
      id: item.id,
      name: item.name || item.id,
      location: await this.#cloud.cinder.location(call),
      sourceId: item.volume_id,
      bytes: (item.size ?? 0) * GIB,
      createdAt: parseTime(item.data_timestamp ?? item.created_at),
      isBackup: true,
      ...snapshotMarks(item.name ?? "", item.metadata ?? {}),
      fault: ["available", "restoring"].includes(item.status) ? undefined : this.#faultOf(item),
    };
  }
}

function unlessForbidden(error: unknown): undefined {
  if (!isRefusal(error, 403)) throw error;
}
