import { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { keepSecondsOf } from "../../cluster/keeping.ts";
import type { Edit } from "../../kube/objects.ts";
import { PVS } from "../../kube/resources.ts";
import { noteKeepTerms } from "../../records/kept.ts";
import { boundPV, claimKeyOf, isManaged, type PV } from "../../records/pv.ts";
import type { Context, Controller, Worker } from "../controller.ts";
import { about } from "../events.ts";

/** Notes on a bound PV what `stowage undelete` will need. It writes nothing where deleted volumes are not kept. */
export class KeepTermsController implements Controller<PV> {
  readonly cache: Cluster["pvs"];
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.pvs;
  }

  watch({ review, reviewAll }: Worker): void {
    const { cluster, leader } = this.#context;
    cluster.classes.subscribe(leader.signal, (_, after, before) => {
      if (after && after.keepSeconds !== before?.keepSeconds) reviewAll();
    });
    cluster.claims.subscribe(leader.signal, (_, after) => review(after?.volumeName));
  }

  needsWork(pv: PV): boolean {
    return this.#editFor(pv) !== undefined;
  }

  canWait(pv: PV): boolean {
    return this.needsWork(pv);
  }

  async reconcile(pv: PV): Promise<void> {
    const edit = this.#editFor(pv);
    if (edit) await this.cache.edit(pv, edit, { ...this.#context.leaderGuard, lane: "routine" });
  }

  async recordFailure(pv: PV, failure: Failure): Promise<void> {
    this.#context.report.fail([about(PVS, pv)], "VolumeNeedsAttention", failure);
  }

  #editFor(pv: PV): Edit | undefined {
    if (!isManaged(pv) || !pv.details.ours || pv.details.phase !== "Bound") return undefined;
    const { cluster } = this.#context;
    const { keepTerms, kept, isDeleteBegun } = pv.details;
    const seconds = keepSecondsOf(cluster, pv);
    const claim = cluster.claims.get(claimKeyOf(pv.details) ?? "");
    if (seconds instanceof Failure || !claim || boundPV(cluster.pvs, claim)?.uid !== pv.uid) return undefined;
    const wanted = seconds > 0 ? { seconds, claim: claim.savedMetadata } : undefined;
    const isNoted = keepTerms?.seconds === wanted?.seconds && keepTerms?.claim === wanted?.claim;
    return isNoted && !kept && !isDeleteBegun ? undefined : noteKeepTerms(wanted);
  }
}
