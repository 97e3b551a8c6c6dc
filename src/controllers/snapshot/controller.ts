import pLimit from "p-limit";
import type { Snapshot, SnapshotSpec } from "../../backends/backend.ts";
import { secondTaken } from "../../backends/shared/times.ts";
import { inTurn } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { onCopyChanged } from "../../cluster/users.ts";
import { keyOf, type Edit } from "../../kube/objects.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { lostDisk } from "../../lifecycle/attachment.ts";
import { Outcomes } from "../../lifecycle/attempt.ts";
import type { Ensured } from "../../lifecycle/ensure.ts";
import { SNAPSHOT_ITEMS } from "../../lifecycle/items.ts";
import { awaitReady } from "../../lifecycle/queue.ts";
import {
  CLEAR_ATTEMPT,
  errorStatus,
  ownerUid,
  readyStatus,
  recordAttempt,
  recordLocation,
  type SnapshotContent,
  type SnapshotRecord,
} from "../../records/snapshot.ts";
import type { Context, Controller, Worker } from "../controller.ts";
import { Creator, type Provisionable, type Sought } from "../creation/creator.ts";
import { decideContent, type ContentStep } from "./decide.ts";
import { deleteSnapshot, releaseContent } from "./delete.ts";
import { watchLateSnapshots } from "./late-twins.ts";
import { locateSnapshot, notShown } from "./locate.ts";
import { readSettings } from "./settings.ts";
import { subjectsOfContent } from "./subjects.ts";

const CREATING = { progress: "SnapshotCreating", failure: "SnapshotCreateFailed" } as const;
/** A first start can find thousands of contents to look up. They must not swamp the back end. */
const PARALLEL_LOOK_UPS = 4;
const AGAIN: Result = { next: "recheck", afterMs: 0 };

/** Makes and removes the snapshot behind each VolumeSnapshotContent of our driver. */
export class SnapshotController implements Controller<SnapshotContent> {
  readonly cache: Cluster["contents"];
  readonly #context: Context;
  readonly #provisionable: Provisionable<SnapshotContent, SnapshotSpec, Snapshot>;
  readonly #outcomes = new Outcomes();
  /** The uids of contents whose snapshot is gone. The cache shows them until their deletion has come by. */
  readonly #deleted = new Set<string>();
  /** The uids of contents for which this process has looked for an earlier snapshot. */
  readonly #searched = new Set<string>();
  readonly #lookUps = pLimit(PARALLEL_LOOK_UPS);

  constructor(context: Context) {
    const { cluster } = context;
    this.cache = cluster.contents;
    this.#context = context;
    this.#provisionable = {
      kind: SNAPSHOT_ITEMS,
      cache: cluster.contents,
      reasons: CREATING,
      subjects: (content) => subjectsOfContent(cluster, content),
      ownerUid,
      isWanted: (content) => decideContent(cluster, content, true).do === "create",
      // Any snapshot with the VolumeSnapshot's mark is its own, even if another content already has that handle.
      isRecorded: () => false,
    };
  }

  watch({ queue, review, reviewAll }: Worker): void {
    const { cluster, leader } = this.#context;
    cluster.snapshots.subscribe(leader.signal, (key, after, before) => {
      if (after?.uid === before?.uid && after?.deleting === before?.deleting) return;
      for (const content of cluster.contentsNaming(key)) review(content.key);
    });
    cluster.snapshotApi.subscribe(leader.signal, reviewAll);
    onCopyChanged(cluster, leader.signal, () => queue.wakeDependents(TOPICS.restores));
    watchLateSnapshots(this.#context);
  }

  needsWork(content: SnapshotContent): boolean {
    return this.#context.cluster.snapshotApi.isReadable && this.#decide(content).do !== "nothing";
  }

  wakes(after: SnapshotContent, before: SnapshotContent): boolean {
    const gist = ({ deleting, isReleased, policy, acceptedBy }: SnapshotContent): string =>
      JSON.stringify([deleting, isReleased, policy, acceptedBy]);
    return gist(after) !== gist(before);
  }

  forget({ uid }: SnapshotContent): void {
    this.#outcomes.forget(uid);
    this.#deleted.delete(uid);
    this.#searched.delete(uid);
  }

  async reconcile(content: SnapshotContent, task: Task): Promise<Result | void> {
    if (this.#deleted.has(content.uid)) return;
    const step = this.#decide(content);
    switch (step.do) {
      case "refuse":
        task.dependsOn(TOPICS.restores);
        task.dependsOn(TOPICS.references(content.handle));
        throw step.failure;
      case "create":
        return this.#create(content, step, task);
      case "settle":
        return this.#settle(content, step.record, task);
      case "clear-attempt":
        return void (await this.#edit(content, CLEAR_ATTEMPT));
      case "look-up":
        return this.#lookUp(content, step.handle, task);
      case "delete":
        task.dependsOn(TOPICS.allowlist);
        await deleteSnapshot(this.#context, content, step.handle, task);
        if (this.cache.get(content.key)?.uid === content.uid) this.#deleted.add(content.uid);
        return;
      case "release":
        return releaseContent(this.#context, content, step.keeper);
    }
  }

  async recordFailure(content: SnapshotContent, failure: Failure, task: Task): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    report.fail(
      subjectsOfContent(cluster, content),
      content.deleting ? "SnapshotDeleteFailed" : CREATING.failure,
      failure,
    );
    const options = { ...leaderGuard, lane: "notice", signal: task.interrupt } as const;
    // The snapshot-controller copies it to the VolumeSnapshot.
    if (content.error !== failure.explanation)
      await this.cache.edit(content, errorStatus(content, failure.explanation), options);
    if (this.#isEmpty(content)) await this.#edit(content, CLEAR_ATTEMPT);
  }

  #decide(content: SnapshotContent): ContentStep {
    return decideContent(this.#context.cluster, content, this.#isEmpty(content));
  }

  #isEmpty({ uid, attempt }: SnapshotContent): boolean {
    return attempt !== undefined && this.#outcomes.of(uid, attempt) === "known";
  }

  #edit(content: SnapshotContent, edit: Edit): Promise<SnapshotContent> {
    return this.cache.edit(content, edit, this.#context.leaderGuard);
  }

  async #create(
    content: SnapshotContent,
    { pv, wasTaken }: Extract<ContentStep, { do: "create" }>,
    task: Task,
  ): Promise<Result> {
    const { backends, report } = this.#context;
    const doing = `take a snapshot of volume ${pv.source}`;
    const creator = new Creator(this.#context, this.#provisionable, content, task, doing);
    task.dependsOn(TOPICS.references(pv.name));
    await report.step("snapshot", doing, async () => {
      const backendRef = await backends.endpointOf(pv, task);
      const backend = await backends.open(backendRef, task);
      await awaitReady(backend, creator.call);
      const source = await backend.volumes.get(pv.source ?? "", creator.call);
      if (!source) throw lostDisk(pv.source ?? "");
      const { backend: name, endpoint } = backendRef;
      const { id: sourceId, location } = source;
      const settings = await readSettings(this.#context, content, name);
      const isBackup = settings.backup && true;
      const record = { backend: name, endpoint, sourceId, location, isBackup, fsType: pv.details.csi?.fsType };
      const attempts = this.#outcomes.store(content.uid, content.attempt, async (attempt) => {
        const latest = creator.stillWanted();
        await this.#edit(latest, recordAttempt(latest, { ...record, ...attempt }));
      });
      const ensured = await creator.ensure(backend, soughtFor(content, record), attempts, {
        isRetry: task.failures > 0,
        // A content that was recreated or restored has no attempt on record, but its VolumeSnapshot may have a snapshot.
        mayExist: wasTaken || !this.#searched.has(content.uid),
        reads: { kind: "volume", id: sourceId },
        spec: (owner) => ({ ...settings, owner, source }),
        beforeCreate: () => {
          if (wasTaken) throw lostSnapshot(sourceId);
          this.#searched.add(content.uid);
        },
        announcement: () => `Taking a ${isBackup ? "backup" : "snapshot"} of ${name} volume ${sourceId}`,
      });
      await this.#commit(content, record, creator, ensured);
    });
    return AGAIN;
  }

  async #settle(content: SnapshotContent, record: SnapshotRecord, task: Task): Promise<Result> {
    const { backends, report } = this.#context;
    const doing = "find out whether an earlier attempt made a snapshot";
    const creator = new Creator(this.#context, this.#provisionable, content, task, doing);
    const attempts = this.#outcomes.store(content.uid, content.attempt, async () => {});
    const found = await report.step("settle", doing, async () =>
      creator.settle(await backends.open(record, task), soughtFor(content, record), attempts),
    );
    if (found) await this.#commit(content, record, creator, found);
    return AGAIN;
  }

  /** The content's status is the commit point, as a PV is for a volume. */
  async #commit(
    content: SnapshotContent,
    record: SnapshotRecord,
    creator: Creator<SnapshotContent, SnapshotSpec, Snapshot>,
    { items: [snapshot, twin] }: Ensured<Snapshot>,
  ): Promise<void> {
    const { cluster, report } = this.#context;
    if (snapshot.fault) throw snapshot.fault;
    if (twin) await creator.watchForTwins(soughtFor(content, record));
    if (!this.cache.get(content.key)?.record)
      await this.#edit(content, { ...recordLocation(record), unconditional: true });
    await this.#edit(content, readyStatus(snapshot));
    const message = `Took ${snapshot.isBackup ? "backup" : "snapshot"} ${snapshot.id}, of ${formatQuantity(snapshot.bytes)}`;
    const delay = describeDelay(cluster, content, snapshot);
    for (const subject of subjectsOfContent(cluster, content)) {
      if (delay) report.tell(subject, "SnapshotTakenLate", `${message}. ${delay}`);
      else report.tell(subject, "SnapshotTaken", message, { routine: true });
    }
  }

  async #lookUp(content: SnapshotContent, handle: string, task: Task): Promise<void> {
    await this.#context.allowlist.sync();
    const found = await inTurn(this.#lookUps, task.interrupt, () => locateSnapshot(this.#context, handle, task));
    if (!found) throw notShown(content, handle);
    if (!content.record) await this.#edit(content, { ...recordLocation(found.record), unconditional: true });
    if (found.snapshot.fault) throw found.snapshot.fault;
    if (!content.isReady || content.error) await this.#edit(content, readyStatus(found.snapshot));
  }
}

function soughtFor({ deleting }: SnapshotContent, { backend, endpoint, sourceId, isBackup }: SnapshotRecord): Sought {
  return { backend, endpoint, sourceId, isBackup, isUnwanted: deleting };
}

/** Whoever asked for a snapshot that then had to wait may take it for the data of the time of asking. */
function describeDelay(cluster: Cluster, content: SnapshotContent, snapshot: Snapshot): string | undefined {
  const askedAt = cluster.snapshots.get(keyOf(content.snapshot))?.createdAt;
  if (!content.error || !askedAt || snapshot.createdAt <= askedAt) return undefined;
  const [asked, taken] = [askedAt, secondTaken(snapshot) * 1000].map((ms) => new Date(ms).toISOString());
  return `It was asked for at ${asked} and had to wait, so it can hold what was written until ${taken}`;
}

function lostSnapshot(volumeId: string): Failure {
  return new Failure(
    "NotFound",
    `the VolumeSnapshot was taken earlier, but volume ${volumeId} has no such snapshot now`,
    {
      fix: "Stowage never puts today's data in its place. For a new snapshot, create another VolumeSnapshot.",
    },
  );
}
