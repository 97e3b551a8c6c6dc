import type { Volume } from "../../backends/backend.ts";
import { Failure, messageOf } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { checkForceDetach, onFreshNodes } from "../../cluster/holders.ts";
import { describeKept } from "../../cluster/keeping.ts";
import { markRetained } from "../../cluster/marks.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { identify, usersOf } from "../../cluster/users.ts";
import { tolerate } from "../../kube/errors.ts";
import { keyOf, targetOf } from "../../kube/objects.ts";
import { CLAIMS, PVS, SECRETS } from "../../kube/resources.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { removeVolume } from "../../lifecycle/remove.ts";
import { sourceKey } from "../../records/claim.ts";
import { recordKept } from "../../records/kept.ts";
import { KEYS, VOLUME_FINALIZER } from "../../records/keys.ts";
import { claimKeyOf, isManaged, type ManagedPV, type PV, type VolumeRecord } from "../../records/pv.ts";
import { lifecycleCall, noteFailure, type Context, type Controller, type Worker } from "../controller.ts";
import { about, claimOf, staleRun } from "../events.ts";
import { Waits } from "../waits.ts";
import { deleteChapSecret } from "./chap-secrets.ts";
import { decideVolume, shouldDelete, type VolumeStep } from "./decide.ts";
import { VolumeRepairs } from "./repairs.ts";
import { watchForVolumes } from "./watches.ts";

/** Kubelet reports an unmount with its next status, up to 10 s later, and only then does the detach begin. */
const ROUTINE_WAIT_MS = 30_000;
/** The API server drops an event after an hour, and that of a kept volume is to last as long as the volume. */
const KEPT_REMINDER_MS = 1_800_000;
const MARK_PATIENCE_MS = 5_000;

/** Looks after PVs: adopts old ones, keeps their CHAP Secrets, and deletes their volumes. */
export class VolumeController implements Controller<PV> {
  readonly cache: Cluster["pvs"];
  readonly #context: Context;
  readonly #repairs: VolumeRepairs;
  /** The uids of PVs that we are done with. Someone else's finalizer can keep one for a long time. */
  readonly #deleted = new Set<string>();
  /** By PV uid, when its delete began to wait for an unmount or a detach. */
  readonly #waitingSince = new Map<string, number>();

  constructor(context: Context) {
    this.#context = context;
    this.#repairs = new VolumeRepairs(context);
    this.cache = context.cluster.pvs;
  }

  needsWork(pv: PV): boolean {
    return decideVolume(this.#context.cluster, pv).do !== "nothing";
  }

  wakes(after: PV, before: PV): boolean {
    const gist = ({ deleting, details }: PV): string =>
      JSON.stringify([
        deleting,
        details?.phase,
        details?.policy,
        details?.claim,
        details?.record,
        details?.provenance,
        details?.kept,
        details?.unsafeSharing?.failure.fix,
        details?.unsafeSharing?.mountOptions,
      ]);
    return gist(after) !== gist(before);
  }

  forget({ uid }: PV): void {
    this.#deleted.delete(uid);
    this.#waitingSince.delete(uid);
  }

  watch(worker: Worker): void {
    watchForVolumes(this.#context, worker);
  }

  async reconcile(pv: PV, task: Task): Promise<Result | void> {
    if (!isManaged(pv) || this.#deleted.has(pv.uid)) return;
    const { cluster, leaderGuard } = this.#context;
    const step = decideVolume(cluster, pv);
    switch (step.do) {
      case "refuse":
        return this.#waitOrRefuse(pv, step, task);
      case "adopt":
        return this.#repairs.adopt(pv, step.legacy, task);
      case "protect":
        return void (await this.cache.edit(pv, { addFinalizer: VOLUME_FINALIZER }, leaderGuard));
      case "make-read-only":
        return this.#repairs.makeReadOnly(pv, step.mountOptions);
      case "rebuild-secret":
        return this.#repairs.rebuildSecret(pv, step.record, task);
      case "keep": {
        const since = Date.now();
        const kept = { claimUid: pv.details.claim?.uid ?? "", since, until: since + step.seconds * 1000 };
        return void (await this.cache.edit(pv, recordKept(kept), leaderGuard));
      }
      case "kept":
        return this.#remind(pv, step.until, task);
      case "delete":
        return this.#delete(pv, step.record, task);
      case "release":
        return this.#removeFinalizers(pv, step.finalizers, task);
      case "clear-failure":
        return void (await this.cache.edit(pv, { annotations: { [KEYS.lastFailure]: null } }, leaderGuard));
    }
  }

  async recordFailure(pv: PV, failure: Failure, task: Task): Promise<void> {
    const { cluster, report } = this.#context;
    const reason = isManaged(pv) && shouldDelete(cluster, pv) ? "VolumeFailedDelete" : "VolumeNeedsAttention";
    const naming = cluster.claimsNaming(pv.name).map((claim) => about(CLAIMS, claim));
    const claims = naming.length > 0 ? naming : claimOf(cluster, pv);
    report.fail([about(PVS, pv), ...claims], reason, failure);
    await noteFailure(this.#context, this.cache, pv, { noted: pv.details?.lastFailure, failure, task });
  }

  async #remind(pv: ManagedPV, until: Date, task: Task): Promise<Result> {
    const { report, leaderGuard } = this.#context;
    // An undelete makes a second PV for a volume whose own PV is being deleted, and this one is then let go.
    for (const reference of pv.references) task.dependsOn(TOPICS.references(reference));
    if (pv.details.lastFailure) await this.cache.edit(pv, { annotations: { [KEYS.lastFailure]: null } }, leaderGuard);
    const { what, how } = describeKept(pv, until);
    report.tell(about(PVS, pv), "VolumeKept", `Not deleted yet: ${what}. ${how}`);
    return { next: "recheck", afterMs: Math.min(KEPT_REMINDER_MS, +until - Date.now()) };
  }

  #waitOrRefuse(pv: ManagedPV, step: Extract<VolumeStep, { do: "refuse" }>, task: Task): Result {
    const { cluster, report } = this.#context;
    const failure = refusal(cluster, pv, step, task);
    if (!step.isRoutine) throw failure;
    const since = this.#waitingSince.get(pv.uid) ?? performance.now();
    const afterMs = since + ROUTINE_WAIT_MS - performance.now();
    if (afterMs <= 0) throw failure;
    if (!this.#waitingSince.has(pv.uid))
      report.tell(about(PVS, pv), "VolumeDeleting", `Waiting, because ${failure.message}. ${failure.fix}`);
    this.#waitingSince.set(pv.uid, since);
    return { next: "recheck", afterMs };
  }

  /** Operators also use policy Retain to drop a PV whose back end is gone, so the PV goes even if the mark fails. */
  async #removeFinalizers(pv: ManagedPV, finalizers: readonly string[], task: Task): Promise<void> {
    const { cluster, report, leader, leaderGuard } = this.#context;
    if (finalizers.includes(VOLUME_FINALIZER) && usersOf(cluster, pv).pvs.every(({ deleting }) => deleting)) {
      const patience = AbortSignal.timeout(MARK_PATIENCE_MS);
      const interrupt = AbortSignal.any([patience, leader.signal]);
      await markRetained(this.#context, pv, { dependsOn: task.dependsOn, interrupt }).catch((error: unknown) => {
        const cause = patience.aborted ? "the back end did not answer" : messageOf(error);
        const failure = new Failure(
          "Refused",
          `volume ${pv.volumeId} is kept, but is not marked as retained: ${cause}`,
          {
            fix: "Note the volume's id, because stowage audit will report it as leaked.",
          },
        );
        report.fail([about(PVS, pv)], "VolumeNeedsAttention", failure);
      });
    }
    await this.cache.edit(pv, { removeFinalizers: finalizers }, leaderGuard);
  }

  async #delete(started: ManagedPV, record: VolumeRecord, task: Task): Promise<void> {
    const { backends, client, cluster, report, leaderGuard } = this.#context;
    let pv: PV = started;
    let shown: Volume | undefined;
    const stepNow = (): VolumeStep | undefined => {
      const latest = this.cache.get(pv.key);
      return latest?.resourceVersion === pv.resourceVersion ? decideVolume(cluster, latest, shown) : undefined;
    };
    const requireDue = async (): Promise<void> => {
      const step = stepNow();
      if (step?.do === "refuse") throw refusal(cluster, pv, step, task, shown);
      if (step?.do === "release") await this.cache.edit(pv, { removeFinalizers: step.finalizers }, leaderGuard);
      if (step?.do !== "delete") throw staleRun();
    };
    const prove = async (found: Volume | undefined): Promise<void> => {
      shown = found;
      await requireDue();
      const { claim } = started.details;
      // The write succeeds only if the PV is still the one that was judged. A restored claim may not be cached yet.
      [pv] = await Promise.all([
        this.cache.edit(pv, { annotations: { [KEYS.deleting]: new Date().toISOString() } }, leaderGuard),
        claim && cluster.claims.refresh(claim, task.interrupt),
      ]);
      // Once the watch has delivered that write, the cache holds every other PV that could refer to this volume.
      await this.cache.caughtUpWith(pv, task.interrupt);
      await requireDue();
    };

    const doing = `delete volume ${record.id}`;
    const reasons = { progress: "VolumeDeleting", failure: "VolumeFailedDelete" } as const;
    const removal = {
      ...lifecycleCall(this.#context, task, new Waits(report, task, () => [about(PVS, pv)], reasons, doing)),
      failedBefore: started.details.lastFailure !== undefined,
      prove,
    };
    await report.step("delete", doing, async () => {
      const backend = await backends.open(record, task);
      const { attacher } = backend;
      const checkHolder =
        attacher && onFreshNodes(checkForceDetach, { cluster, attacher, volumeId: record.id }, task, leaderGuard);
      await removeVolume(backend, record, removal, checkHolder);
    });
    await report.step("retire", `remove the PV of deleted volume ${record.id}`, async () => {
      await this.#deleteSecrets(started, record);
      // With the finalizer still on, a crash here leaves a PV that the next leader finishes off.
      if (!started.deleting) await client.delete(targetOf(PVS, pv), { uid: pv.uid }, leaderGuard);
      const lift = { unconditional: true, removeFinalizers: started.details.finalizers };
      await this.cache.edit(pv, lift, leaderGuard).catch(tolerate(404));
    });
    if (this.cache.get(pv.key)?.uid === pv.uid) this.#deleted.add(pv.uid);
  }

  async #deleteSecrets(pv: ManagedPV, record: VolumeRecord): Promise<void> {
    const { client, cluster, leaderGuard } = this.#context;
    const { legacy } = pv.details;
    if (cluster.accessOf(record)?.needsInitiator) await deleteChapSecret(this.#context, record.id);
    const old = legacy?.chapSecret;
    if (!old) return;
    const isShared = [...this.cache.values()].some(({ name, details }) => {
      const theirs = details?.legacy?.chapSecret;
      return name !== pv.name && theirs && keyOf(theirs) === keyOf(old);
    });
    // The right to delete Secrets in tenants' namespaces is an optional role.
    if (!isShared) await client.delete(targetOf(SECRETS, old), {}, leaderGuard).catch(tolerate(403));
  }
}

/** The step's failure, once the run has been made to depend on all that could end the wait. */
function refusal(
  cluster: Cluster,
  pv: PV,
  { failure, node }: Extract<VolumeStep, { do: "refuse" }>,
  task: Task,
  found?: Volume,
): Failure {
  const { references, pvs } = usersOf(cluster, found ? identify(found, pv.references) : pv);
  task.dependsOn(TOPICS.storageClass(pv.details?.className));
  for (const name of [pv.name, ...pvs.map((one) => one.name), ...references]) task.dependsOn(TOPICS.references(name));
  task.dependsOn(TOPICS.source(sourceKey(CLAIMS, (pv.details && claimKeyOf(pv.details)) ?? "")));
  if (node) task.dependsOn(TOPICS.node(node));
  return failure;
}
