import type { Failure } from "../../base/failure.ts";
import { tolerate } from "../../kube/errors.ts";
import type { Subject } from "../../kube/events.ts";
import { keyOf, targetOf } from "../../kube/objects.ts";
import { CLAIMS, SECRETS, PVS } from "../../kube/resources.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { removeVolume } from "../../lifecycle/remove.ts";
import { KEYS, VOLUME_FINALIZER } from "../../records/keys.ts";
import { chapSecretName } from "../../records/secret.ts";
import { claimKeyOf, isManaged, type PV, type ManagedPV, type VolumeRecord } from "../../records/pv.ts";
import { deleteChapSecret } from "./chap-secrets.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { noteFailure, type Context, type Controller } from "../controller.ts";
import { about, staleRun } from "../events.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { decideVolume, shouldDelete } from "./decide.ts";
import { VolumeRepairs } from "./repairs.ts";

/** A PV's claim, if that still exists, as the subject of an event. */
export function claimOf(cluster: Cluster, volume: PV | undefined): Subject[] {
  const claim = volume?.details && cluster.claims.get(claimKeyOf(volume.details) ?? "");
  return claim && claim.uid === volume?.details?.claim?.uid ? [about(CLAIMS, claim)] : [];
}

/** Looks after PVs: adopts old ones, keeps their CHAP Secrets, and deletes their volumes. */
export class VolumeController implements Controller<PV> {
  readonly cache: Cluster["pvs"];
  readonly #context: Context;
  readonly #repairs: VolumeRepairs;
  readonly #onDestroyed: (volumeId: string) => void;
  /** The uids of PVs that we are done with. Someone else's finalizer can keep one for a long time. */
  readonly #retired = new Set<string>();

  constructor(context: Context, onDestroyed: (volumeId: string) => void) {
    this.#context = context;
    this.#repairs = new VolumeRepairs(context);
    this.#onDestroyed = onDestroyed;
    this.cache = context.cluster.pvs;
  }

  needsWork(volume: PV): boolean {
    return decideVolume(this.#context.cluster, volume).do !== "nothing";
  }

  wakes(after: PV, before: PV): boolean {
    const gist = ({ deleting, details }: PV): string =>
      JSON.stringify([deleting, details?.phase, details?.policy, details?.claim, details?.record]);
    return gist(after) !== gist(before);
  }

  forget({ uid }: PV): void {
    this.#retired.delete(uid);
  }

  async reconcile(volume: PV, task: Task): Promise<Result | void> {
    if (!isManaged(volume) || this.#retired.has(volume.uid)) return;
    const { cluster, leaderGuard } = this.#context;
    const step = decideVolume(cluster, volume);
    switch (step.do) {
      case "refuse":
        for (const name of [volume.name, volume.volumeId, volume.target]) task.dependsOn(TOPICS.references(name));
        throw step.failure;
      case "adopt":
        return this.#repairs.adopt(volume, step.legacy, task);
      case "protect":
        return void (await this.cache.edit(volume, { addFinalizer: VOLUME_FINALIZER }, leaderGuard));
      case "rebuild-secret":
        return this.#repairs.rebuildSecret(volume, step.record, task);
      case "delete":
        return this.#delete(volume, step.record, task);
      case "release":
        return void (await this.cache.edit(volume, { removeFinalizers: step.finalizers }, leaderGuard));
      case "clear-failure":
        return void (await this.cache.edit(volume, { annotations: { [KEYS.lastFailure]: null } }, leaderGuard));
    }
  }

  async recordFailure(volume: PV, failure: Failure, task: Task): Promise<void> {
    const { cluster, report } = this.#context;
    const reason = isManaged(volume) && shouldDelete(cluster, volume) ? "VolumeFailedDelete" : "VolumeNeedsAttention";
    report.fail([about(PVS, volume), ...claimOf(cluster, volume)], reason, failure);
    await noteFailure(this.#context, this.cache, volume, { noted: volume.details?.lastFailure, failure, task });
  }

  async #delete(started: ManagedPV, record: VolumeRecord, task: Task): Promise<void> {
    const { backends, client, cluster, report, leaderGuard, leader } = this.#context;
    let volume: PV = started;
    const stillProven = (): boolean => {
      leader.assertHeld();
      const latest = this.cache.get(volume.key);
      return latest?.resourceVersion === volume.resourceVersion && decideVolume(cluster, latest).do === "delete";
    };
    const prove = async (): Promise<void> => {
      // The write succeeds only if the PV is still the one that was judged.
      volume = await this.cache.edit(
        volume,
        { annotations: { [KEYS.deleting]: new Date().toISOString() } },
        leaderGuard,
      );
      // Once the watch has echoed it, the cache holds every other PV that could refer to this volume.
      await this.cache.caughtUpWith(volume, task.interrupt);
      if (!stillProven()) throw staleRun();
    };

    await report.step("delete", `delete volume ${record.id}`, async () =>
      removeVolume(await backends.open(record, task), record, {
        signal: leader.signal,
        interrupt: task.interrupt,
        progress: (message) => report.tell(about(PVS, volume), "VolumeDeleting", message),
        failedBefore: started.details.lastFailure !== undefined,
        prove,
        stillProven,
      }),
    );
    this.#onDestroyed(record.id);
    await report.step("retire", `remove the PV of deleted volume ${record.id}`, async () => {
      await this.#deleteSecrets(started, record);
      // With the finalizer still on, a crash here leaves a PV that the next leader finishes off.
      if (!started.deleting) await client.delete(targetOf(PVS, volume), { uid: volume.uid }, leaderGuard);
      const lift = { unconditional: true, removeFinalizers: started.details.finalizers };
      await this.cache.edit(volume, lift, leaderGuard).catch(tolerate(404));
    });
    if (this.cache.get(volume.key)?.uid === volume.uid) this.#retired.add(volume.uid);
  }

  async #deleteSecrets(volume: ManagedPV, record: VolumeRecord): Promise<void> {
    const { client, leaderGuard } = this.#context;
    const { chapSecret, legacy } = volume.details;
    if (chapSecret?.name === chapSecretName(record.id)) await deleteChapSecret(this.#context, record.id);
    const old = legacy?.chapSecret;
    if (!old) return;
    const isShared = [...this.cache.values()].some(({ name, details }) => {
      const theirs = details?.legacy?.chapSecret;
      return name !== volume.name && theirs && keyOf(theirs) === keyOf(old);
    });
    // The right to delete Secrets in tenants' namespaces is an optional role.
    if (!isShared) await client.delete(targetOf(SECRETS, old), {}, leaderGuard).catch(tolerate(403));
  }
}
