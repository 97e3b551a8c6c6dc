import { asFailure, type Failure } from "../../base/failure.ts";
import { adviseOnAttributes } from "../../cluster/attributes.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { Outcomes } from "../../lifecycle/attempt.ts";
import { modify } from "../../lifecycle/modify.ts";
import {
  endModification,
  modifyEnded,
  modifyStage,
  recordModification,
  type ModifyStatus,
} from "../../records/attributes.ts";
import type { Claim } from "../../records/claim.ts";
import type { PV } from "../../records/pv.ts";
import { lifecycleCall, reviewClaimsOfPVs, type Context, type Controller, type Worker } from "../controller.ts";
import { about, isStale } from "../events.ts";
import { Waits } from "../waits.ts";
import { decideModification, type ModifyStep } from "./decide.ts";

const REASONS = { progress: "VolumeModify", failure: "VolumeModifyFailed" } as const;
/** What the back end has found infeasible stays so until an administrator changes something there. */
const RETRY_INFEASIBLE_MS = 5_000;

/** Changes a volume when its bound claim names another VolumeAttributesClass. */
export class ModifyController implements Controller<Claim> {
  readonly cache: Cluster["claims"];
  readonly #context: Context;
  readonly #outcomes = new Outcomes();
  /** By claim uid: the step that the latest run took, which is the one that a failure is about. */
  readonly #steps = new Map<string, ModifyStep>();

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.claims;
  }

  needsWork(claim: Claim): boolean {
    return !["nothing", "wait"].includes(decideModification(this.#context.cluster, claim).do);
  }

  wakes(after: Claim, before: Claim): boolean {
    return after.attributes?.wanted !== before.attributes?.wanted;
  }

  forget({ uid }: Claim): void {
    this.#outcomes.forget(uid);
    this.#steps.delete(uid);
  }

  watch(worker: Worker): void {
    const { cluster, leader } = this.#context;
    reviewClaimsOfPVs(this.#context, worker);
    cluster.attributesApi.subscribe(leader.signal, worker.reviewAll);
  }

  async reconcile(claim: Claim, task: Task): Promise<Result | void> {
    const { allowlist, backends, cluster, report, leaderGuard } = this.#context;
    let step = decideModification(cluster, claim);
    this.#steps.set(claim.uid, step);
    if (step.do === "locate") {
      await allowlist.sync();
      step = decideModification(cluster, claim, await backends.locateMounted(step.pv, task));
      this.#steps.set(claim.uid, step);
    }
    const subject = about(CLAIMS, claim);
    switch (step.do) {
      case "refuse":
        task.dependsOn(TOPICS.attributesClasses);
        throw step.failure;
      case "modify":
        return this.#modify(claim, step, task);
      case "report":
        await this.cache.edit(claim, modifyEnded(claim.attributes, step.target), leaderGuard);
        this.forget(claim);
        return report.tell(subject, "VolumeModifySuccessful", `The volume has VolumeAttributesClass ${step.target}`);
      case "cancel":
        await this.cache.edit(claim, modifyEnded(claim.attributes), leaderGuard);
        this.forget(claim);
        return report.tell(subject, "VolumeModifyCanceled", "The claim names no VolumeAttributesClass any more");
    }
  }

  async recordFailure(claim: Claim, failure: Failure): Promise<void> {
    const { report, leaderGuard } = this.#context;
    report.fail([about(CLAIMS, claim)], REASONS.failure, failure);
    const step = this.#steps.get(claim.uid);
    if (step?.do !== "refuse" && step?.do !== "locate" && step?.do !== "modify") return;
    const status = statusAfter(step, failure);
    const isNoted = status === "Pending" || claim.attributes?.error === failure.explanation;
    if (isAt(claim, step.target, status) && isNoted) return;
    const edit = modifyStage(claim.attributes, step.target, status, failure);
    await this.cache.edit(claim, edit, { ...leaderGuard, lane: "notice" });
  }

  async #modify(started: Claim, step: Extract<ModifyStep, { do: "modify" }>, task: Task): Promise<Result | void> {
    const { backends, cluster, report, leaderGuard } = this.#context;
    const { target, record, value } = step;
    const doing = `change the volume to VolumeAttributesClass ${target}`;
    const waits = new Waits(report, task, () => [about(CLAIMS, started)], REASONS, doing);
    let [claim, pv]: [Claim, PV] = [started, step.pv];
    // Quota charges the target from this write on, so no request is sent before it.
    const markInProgress = async (): Promise<void> => {
      if (isAt(claim, target, "InProgress")) return;
      claim = await this.cache.edit(claim, modifyStage(claim.attributes, target, "InProgress"), leaderGuard);
      waits.progress(`Changing the volume to VolumeAttributesClass ${target}`);
    };
    if (!isAt(claim, target, "Infeasible")) await markInProgress();

    const earlier = step.pv.details.attributes.modification;
    const attempts = this.#outcomes.store(claim.uid, earlier, async (attempt) => {
      await markInProgress();
      pv = await cluster.pvs.edit(pv, recordModification(target, attempt), leaderGuard);
    });
    const call = { ...lifecycleCall(this.#context, task, waits), isRetry: earlier !== undefined };
    const wanted = { value, isShared: step.pv.details.csi?.isShared ?? false };
    try {
      await report.step("modify", doing, async () => {
        await modify(await backends.open(record, task), record, wanted, attempts, call);
        await cluster.pvs.edit(pv, endModification(target), leaderGuard);
      });
    } catch (error) {
      if (isStale(error)) throw error;
      const { className, modification } = pv.details?.attributes ?? {};
      const isWanted = claim.attributes?.wanted === target;
      // An imported PV names its claim's class from the start, and only the record says that the volume may lack it.
      const mustStay = isWanted && className === target;
      if (modification && !mustStay && attempts.latest().outcome === "known") {
        await cluster.pvs.edit(pv, endModification(), leaderGuard);
        // The claim has moved on from this target, so nobody is waiting to hear why it failed.
        if (!isWanted) return { next: "recheck", afterMs: 0 };
      }
      const failure = adviseOnAttributes(asFailure(error));
      throw failure.code === "InvalidInput" ? failure.with({ retryAfterMs: RETRY_INFEASIBLE_MS }) : failure;
    }
  }
}

function isAt({ attributes }: Claim, target: string, status: ModifyStatus): boolean {
  return attributes?.target === target && attributes.status === status;
}

function statusAfter(step: ModifyStep, { code }: Failure): ModifyStatus {
  if (code === "InvalidInput") return "Infeasible";
  return step.do === "refuse" ? "Pending" : "InProgress";
}
