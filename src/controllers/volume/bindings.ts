import type { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { addressOf } from "../../cluster/endpoints.ts";
import { takeOwnership } from "../../cluster/marks.ts";
import { isUnboundCopy } from "../../cluster/ownership.ts";
import { PVS } from "../../kube/resources.ts";
import type { Task } from "../../kube/work-queue.ts";
import { provenanceAnnotations } from "../../records/provenance.ts";
import { isManaged, type ManagedPV, type PV } from "../../records/pv.ts";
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

  /** A restored copy cannot wait, because it counts as never bound until it has the annotation. */
  canWait(pv: PV): boolean {
    return this.needsWork(pv) && isManaged(pv) && !isUnboundCopy(pv) && !isTakenBack(pv, this.#context.ownerTag);
  }

  async reconcile(pv: PV, task: Task): Promise<void> {
    if (!isManaged(pv) || !this.needsWork(pv)) return;
    const { cluster, leaderGuard, ownerTag, report } = this.#context;
    const { provenance, record } = pv.details;
    const annotations = provenanceAnnotations({
      boundUid: pv.uid,
      ownerTag: provenance.ownerTag ?? (isUnboundCopy(pv) ? undefined : ownerTag),
      address: addressOf(cluster, record?.endpoint ?? ""),
    });
    await report.step("note", "note the PV's uid on it", async () => {
      if (isUnboundCopy(pv) && !(await this.#hasLiveClaim(pv, task))) return;
      if (isTakenBack(pv, ownerTag)) await takeOwnership(this.#context, pv, task);
      await this.cache.edit(pv, { annotations, unconditional: true }, { ...leaderGuard, lane: "routine" });
    });
  }

  async recordFailure(pv: PV, failure: Failure): Promise<void> {
    this.#context.report.fail([about(PVS, pv)], "VolumeNeedsAttention", failure);
  }

  /** The phase is no proof: Kubernetes sets it from a cache, which can still hold a claim that went before the restore. */
  async #hasLiveClaim({ name, details: { claim: ref } }: ManagedPV, task: Task): Promise<boolean> {
    const claim = ref && (await this.#context.cluster.claims.refresh(ref, task.interrupt));
    return claim !== undefined && claim.uid === ref?.uid && !claim.deleting && (claim.volumeName ?? name) === name;
  }
}

/** `audit --take-back` only prints a PV, so its volume is marked when that PV is first bound. */
function isTakenBack({ details: { provenance } }: ManagedPV, ownerTag: string): boolean {
  return provenance.boundUid === undefined && provenance.acceptedBy === ownerTag;
}
