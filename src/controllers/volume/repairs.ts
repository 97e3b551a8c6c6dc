import pLimit, { type LimitFunction } from "p-limit";
import { inTurn } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { keyOf } from "../../kube/objects.ts";
import { PVS } from "../../kube/resources.ts";
import type { Task } from "../../kube/work-queue.ts";
import { VOLUME_FINALIZER } from "../../records/keys.ts";
import type { LegacyRecord } from "../../records/legacy.ts";
import { chapSecretName } from "../../records/secret.ts";
import { isSameVolume, recordAnnotations, type ManagedPV, type VolumeRecord } from "../../records/pv.ts";
import { ensureChapSecret } from "./chap-secrets.ts";
import type { Context } from "../controller.ts";
import { about } from "../events.ts";

/** A first start can find thousands of PVs to adopt. They must swamp neither the back end nor new claims. */
const REPAIRS_PER_CLASS = 2;

/** Completes PVs from what the back end knows: old ones with no record, and those whose CHAP Secret is missing. */
export class VolumeRepairs {
  readonly #context: Context;
  readonly #limitsByClass = new Map<string | undefined, LimitFunction>();

  constructor(context: Context) {
    this.#context = context;
  }

  async adopt(volume: ManagedPV, legacy: LegacyRecord, task: Task): Promise<void> {
    const { backends, cluster, allowlist, report, leaderGuard } = this.#context;
    await this.#inTurn(volume, task, "adopt", "adopt the PV", async () => {
      await allowlist.sync();
      const { volume: found, ...backendRef } = await backends.locate(legacy, volume.details.className, task);
      if (!isSameVolume(volume, legacy, found)) {
        const cause = `volume ${legacy.id} is named ${found.name}, which is not what this PV records`;
        const fix = "Correct the PV's annotations, or delete the volume and the PV by hand.";
        throw new Failure("NotOwned", cause, { fix });
      }
      // The API server takes no new finalizer on an object that is being deleted.
      const addFinalizer = volume.deleting ? undefined : VOLUME_FINALIZER;
      const annotations = recordAnnotations({ ...found, ...backendRef });
      await cluster.pvs.edit(volume, { annotations, addFinalizer }, leaderGuard);
    });
    const message = `Adopted ${legacy.backend} volume ${legacy.id}`;
    report.tell(about(PVS, volume), "VolumeAdopted", message, { routine: true });
  }

  async rebuildSecret(volume: ManagedPV, record: VolumeRecord, task: Task): Promise<void> {
    const { backends, cluster, report, leaderGuard } = this.#context;
    const secret = { namespace: cluster.namespace, name: chapSecretName(record.id) };
    await this.#inTurn(volume, task, "rebuild", `rebuild Secret ${keyOf(secret)}`, async () => {
      // The cache of Secrets can trail the cache of PVs.
      if (await cluster.secrets.fetch(secret, leaderGuard)) return;
      const found = await (await backends.open(record, task)).inspect(record.id, { signal: task.interrupt });
      if (found?.access.kind !== "iscsi" || !found.access.chap) {
        throw new Failure("NotFound", `the back end shows no CHAP credentials for volume ${record.id}`, {
          fix: "Check that the volume still exists, with stowage audit.",
        });
      }
      await ensureChapSecret(this.#context, found);
      report.tell(about(PVS, volume), "ChapSecretRebuilt", `Rebuilt the missing Secret ${keyOf(secret)}`);
    });
  }

  async #inTurn(
    volume: ManagedPV,
    task: Task,
    step: string,
    doing: string,
    repair: () => Promise<void>,
  ): Promise<void> {
    const { className } = volume.details;
    const limit = this.#limitsByClass.get(className) ?? pLimit(REPAIRS_PER_CLASS);
    this.#limitsByClass.set(className, limit);
    await inTurn(limit, task.interrupt, () => this.#context.report.step(step, doing, repair));
  }
}
