import { backOffMs } from "../../base/async.ts";
import type { Failure, FailureCode } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { withKeptVolumes } from "../../cluster/keeping.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { Outcomes } from "../../lifecycle/attempt.ts";
import { expand } from "../../lifecycle/expand.ts";
import { resizeFailure, resizeStage, type Claim } from "../../records/claim.ts";
import { finishExpansion, recordExpansion, type PV } from "../../records/pv.ts";
import { lifecycleCall, reviewClaimsOfPVs, type Context, type Controller, type Worker } from "../controller.ts";
import { about } from "../events.ts";
import { Waits } from "../waits.ts";
import { decideExpansion, type ExpansionStep } from "./decide.ts";

const FIRST_NODE_RETRY_MS = 1_000;
const LONGEST_NODE_RETRY_MS = 300_000;
/** The failures that the size or the volume causes, and not the way to the back end. */
const REFUSALS: readonly FailureCode[] = ["InvalidInput", "NoSpace", "NotFound", "Refused"];

/** Grows a volume when its claim asks for more. The API server has already checked that the class allows it. */
export class ResizeController implements Controller<Claim> {
  readonly cache: Cluster["claims"];
  readonly #context: Context;
  readonly #outcomes = new Outcomes();
  readonly #nodeRetries = new Map<string, { tries: number; dueAt?: number }>();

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
    this.#nodeRetries.delete(uid);
  }

  watch(worker: Worker): void {
    reviewClaimsOfPVs(this.#context, worker);
  }

  async reconcile(claim: Claim, task: Task): Promise<Result | void> {
    const { cluster, report, leaderGuard } = this.#context;
    const step = decideExpansion(cluster, claim);
    switch (step.do) {
      case "refuse":
        throw step.failure;
      case "grow":
        return report.step("expand", growing(step.bytes), () => this.#grow(claim, step, task));
      case "node-expansion-pending":
        if (claim.isNodeResizeInfeasible) return this.#retryOnNode(claim, step.message, step.bytes);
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

  async recordFailure(claim: Claim, cause: Failure): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const failure = withKeptVolumes(cluster, claim, cause);
    report.fail([about(CLAIMS, claim)], "VolumeResizeFailed", failure);
    if (claim.resizing?.message === failure.explanation) return;
    const edit = resizeFailure(claim, failure.explanation, REFUSALS.includes(failure.code));
    await this.cache.edit(claim, edit, { ...leaderGuard, lane: "notice" });
  }

  /** Each try that kubelet gives up on makes the wait for the next one longer. */
  async #retryOnNode(claim: Claim, message: string, bytes: number): Promise<Result | void> {
    const { tries = 0, dueAt } = this.#nodeRetries.get(claim.uid) ?? {};
    const due = dueAt ?? performance.now() + backOffMs(tries + 1, FIRST_NODE_RETRY_MS, LONGEST_NODE_RETRY_MS);
    this.#nodeRetries.set(claim.uid, { tries, dueAt: due });
    if (performance.now() < due) return { next: "recheck", afterMs: due - performance.now() };
    const edit = resizeStage(claim, { type: "FileSystemResizePending", message }, bytes);
    await this.cache.edit(claim, edit, this.#context.leaderGuard);
    this.#nodeRetries.set(claim.uid, { tries: tries + 1 });
  }

  async #grow(claim: Claim, step: Extract<ExpansionStep, { do: "grow" }>, task: Task): Promise<void> {
    const { allowlist, backends, cluster, report, leaderGuard } = this.#context;
    const { bytes } = step;
    // Some storage grows a volume only once it is detached.
    task.dependsOn(TOPICS.references(step.pv.name));
    if (!step.record) await allowlist.sync();
    const record = step.record ?? (await backends.locateMounted(step.pv, task));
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
