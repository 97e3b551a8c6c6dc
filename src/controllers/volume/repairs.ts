import pLimit, { type LimitFunction } from "p-limit";
import { chapOf, chapSecretName } from "../../access/chap.ts";
import { inTurn } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { addressOf } from "../../cluster/endpoints.ts";
import { keyOf } from "../../kube/objects.ts";
import { PVS } from "../../kube/resources.ts";
import type { Task } from "../../kube/work-queue.ts";
import { KEYS, VOLUME_FINALIZER } from "../../records/keys.ts";
import type { LegacyRecord } from "../../records/legacy.ts";
import { looksCopied, provenanceAnnotations } from "../../records/provenance.ts";
import {
  isPath,
  recordAnnotations,
  setMountOptions,
  VOLUME_KEYS,
  type ManagedPV,
  type VolumeRecord,
} from "../../records/pv.ts";
import type { Context } from "../controller.ts";
import { about, claimOf } from "../events.ts";
import { ensureChapSecret } from "./chap-secrets.ts";

/** A first start can find thousands of PVs to adopt. They must swamp neither the back end nor new claims. */
const REPAIRS_PER_CLASS = 2;

/** Completes PVs that lack their record, their CHAP Secret, or the mount options that keep readers from writing. */
export class VolumeRepairs {
  readonly #context: Context;
  readonly #limitsByClass = new Map<string | undefined, LimitFunction>();

  constructor(context: Context) {
    this.#context = context;
  }

  async adopt(pv: ManagedPV, legacy: LegacyRecord, task: Task): Promise<void> {
    const { backends, cluster, allowlist, report, leaderGuard } = this.#context;
    await this.#inTurn(pv, task, "adopt", "adopt the PV", async () => {
      await allowlist.sync();
      const { volume: found, ...backendRef } = await backends.locateAdoptable(pv, legacy, task);
      // The API server takes no new finalizer on an object that is being deleted.
      const addFinalizer = pv.deleting ? undefined : VOLUME_FINALIZER;
      const annotations = {
        ...(pv.details.record ? {} : recordOf(this.#context, pv, { ...found, ...backendRef })),
        [KEYS.volumeAliases]: isPath(found.id) ? JSON.stringify(found.aliases ?? []) : null,
      };
      await cluster.pvs.edit(pv, { annotations, addFinalizer }, leaderGuard);
      report.tell(about(PVS, pv), "VolumeAdopted", `Adopted ${backendRef.backend} volume ${legacy.id}`, {
        routine: true,
      });
    });
  }

  async rebuildSecret(pv: ManagedPV, record: VolumeRecord, task: Task): Promise<void> {
    const { backends, cluster, report, leaderGuard } = this.#context;
    const secret = { namespace: cluster.namespace, name: chapSecretName(record.id) };
    await this.#inTurn(pv, task, "rebuild", `rebuild Secret ${keyOf(secret)}`, async () => {
      // The cache of Secrets can trail the cache of PVs.
      if (await cluster.secrets.fetch(secret, leaderGuard)) return;
      const found = await (await backends.open(record, task)).volumes.get(record.id, { signal: task.interrupt });
      if (!found || !chapOf(found.access)) {
        throw new Failure("NotFound", `the back end shows no CHAP credentials for volume ${record.id}`, {
          fix: "Check that the volume still exists, with stowage audit.",
        });
      }
      await ensureChapSecret(this.#context, found);
      report.tell(about(PVS, pv), "ChapSecretRebuilt", `Rebuilt the missing Secret ${keyOf(secret)}`);
    });
  }

  async makeReadOnly(pv: ManagedPV, mountOptions: readonly string[]): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    await cluster.pvs.edit(pv, setMountOptions(mountOptions), leaderGuard);
    const message = `Made PV ${pv.name} mount read-only, because its only access mode is ReadOnlyMany. Pods that are running keep their present mounts, so recreate any that can write`;
    for (const subject of [about(PVS, pv), ...claimOf(cluster, pv)])
      report.tell(subject, "VolumeMadeReadOnly", message);
  }

  async #inTurn(pv: ManagedPV, task: Task, step: string, doing: string, repair: () => Promise<void>): Promise<void> {
    const { className } = pv.details;
    const limit = this.#limitsByClass.get(className) ?? pLimit(REPAIRS_PER_CLASS);
    this.#limitsByClass.set(className, limit);
    await inTurn(limit, task.interrupt, () => this.#context.report.step(step, doing, repair));
  }
}

function recordOf({ cluster, ownerTag }: Context, pv: ManagedPV, record: VolumeRecord): Record<string, string | null> {
  const { provenance } = pv.details;
  // A restored PV stays a copy until a claim has bound it, and stays the cluster's that it came from.
  const origin = looksCopied(pv.uid, provenance)
    ? { boundUid: provenance.boundUid ?? "none" }
    : { boundUid: pv.uid, ownerTag: provenance.ownerTag ?? ownerTag };
  const hadRecord = provenance.boundUid !== undefined || provenance.isRecordCopied;
  return {
    ...(hadRecord ? Object.fromEntries(VOLUME_KEYS.map((key) => [key, null])) : {}),
    ...recordAnnotations(record),
    ...provenanceAnnotations({ ...origin, address: addressOf(cluster, record.endpoint) }),
  };
}
