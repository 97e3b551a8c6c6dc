import type { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { addressOf } from "../../cluster/endpoints.ts";
import { PVS } from "../../kube/resources.ts";
import { looksCopied, provenanceAnnotations } from "../../records/provenance.ts";
import { isManaged, type PV } from "../../records/pv.ts";
import type { Context, Controller } from "../controller.ts";
import { about } from "../events.ts";

/** Notes a bound PV's own uid on it, by which a copy of the PV is told from the original. */
export class BindingController implements Controller<PV> {
  readonly cache: Cluster["pvs"];
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.pvs;
  }

  needsWork({ uid, details }: PV): boolean {
    return (
      details?.ours === true && !!details.record && details.phase === "Bound" && details.provenance.boundUid !== uid
    );
  }

  /** Until a copy has the note, a successor would take it for one that was never bound. */
  canWait(pv: PV): boolean {
    return this.needsWork(pv) && isManaged(pv) && !looksCopied(pv.uid, pv.details.provenance);
  }

  wakes(): boolean {
    return false;
  }

  async reconcile(pv: PV): Promise<void> {
    if (!isManaged(pv) || !this.needsWork(pv)) return;
    const { cluster, leaderGuard, ownerTag, report } = this.#context;
    const { provenance, record } = pv.details;
    const annotations = provenanceAnnotations({
      boundUid: pv.uid,
      ownerTag: provenance.ownerTag ?? (looksCopied(pv.uid, provenance) ? undefined : ownerTag),
      address: addressOf(cluster, record?.endpoint ?? ""),
    });
    await report.step("note", "note the PV's uid on it", () =>
      this.cache.edit(pv, { annotations, unconditional: true }, { ...leaderGuard, lane: "routine" }),
    );
  }

  async recordFailure(pv: PV, failure: Failure): Promise<void> {
    this.#context.report.fail([about(PVS, pv)], "VolumeNeedsAttention", failure);
  }
}
