import type { Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Task } from "../../kube/work-queue.ts";
import { Outcomes } from "../../lifecycle/attempt.ts";
import { expand } from "../../lifecycle/expand.ts";
import { resizeCondition, resizeStage, type Claim } from "../../records/claim.ts";
import { finishExpansion, recordExpansion, type PV } from "../../records/pv.ts";
import { lifecycleCall, type Context, type Controller } from "../controller.ts";
import { about } from "../events.ts";
import { Waits } from "../waits.ts";
import { decideExpansion, type ExpansionStep } from "./decide.ts";

/** Grows a volume when its claim asks for more. The API server has already checked that the class allows it. */
export class ResizeController implements Controller<Claim> {
  readonly cache: Cluster["claims"];
  readonly #context: Context;
  readonly #outcomes = new Outcomes();

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.claims;
  }

  needsWork(claim: Claim): boolean {
    return !["nothing", "wait"].includes(decideExpansion(this.#context.cluster, claim).do);
  }

  wakes(after: Claim, before: Claim): boolean {
    return after.bytes !== before.bytes;
  }

  forget({ uid }: Claim): void {
    this.#outcomes.forget(uid);
  }

  async reconcile(claim: Claim, task: Task): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const step = decideExpansion(cluster, claim);
    switch (step.do) {
      case "refuse":
        throw step.failure;
      case "grow":
        return report.step("expand", growing(step.bytes), () => this.#grow(claim, step, task));
      case "hand-over":
        await this.cache.edit(
          claim,
          resizeStage(claim, { type: "FileSystemResizePending", message: step.message }, step.bytes),
          leaderGuard,
        );
        return report.tell(about(CLAIMS, claim), "FileSystemResizeRequired", step.message);
      case "report":
        await this.cache.edit(claim, resizeStage(claim, undefined, step.bytes), leaderGuard);
        return report.tell(
          about(CLAIMS, claim),
          "VolumeResizeSuccessful",
          `The volume is now ${formatQuantity(step.bytes)}`,
        );
    }
  }

  async recordFailure(claim: Claim, failure: Failure): Promise<void> {
    const { report, leaderGuard } = this.#context;
    report.fail([about(CLAIMS, claim)], "VolumeResizeFailed", failure);
    if (claim.resizing?.message === failure.explanation) return;
    await this.cache.edit(claim, resizeCondition(claim, { type: "Resizing", message: failure.explanation }), {
      ...leaderGuard,
      lane: "notice",
    });
  }

  async #grow(claim: Claim, step: Extract<ExpansionStep, { do: "grow" }>, task: Task): Promise<void> {
    const { backends, cluster, report, leaderGuard } = this.#context;
    const { record, bytes } = step;
    const reasons = { progress: "Resizing", failure: "VolumeResizeFailed" } as const;
    const waits = new Waits(report, task, () => [about(CLAIMS, claim)], reasons, growing(bytes));
    if (claim.resizing?.type !== "Resizing" || claim.bytes > (claim.allocated ?? Infinity)) {
      const message = `Growing the volume to ${formatQuantity(bytes)}`;
      await this.cache.edit(claim, resizeStage(claim, { type: "Resizing", message }), leaderGuard);
      waits.progress(message);
    }
    let pv: PV = step.pv;
    const earlier = step.pv.details.expansion;
    const attempts = this.#outcomes.store(claim.uid, earlier, async (attempt) => {
      pv = await cluster.pvs.edit(pv, recordExpansion(bytes, attempt), leaderGuard);
    });
    const call = { ...lifecycleCall(this.#context, task, waits), isRetry: earlier !== undefined };
    const grown = await expand(await backends.open(record, task), record, bytes, attempts, call);
    await cluster.pvs.edit(pv, finishExpansion(grown.bytes), leaderGuard);
    this.forget(claim);
  }
}

function growing(bytes: number): string {
  return `grow the volume to ${formatQuantity(bytes)}`;
}
