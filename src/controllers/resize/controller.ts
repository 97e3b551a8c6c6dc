import { asFailure, Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Task } from "../../kube/work-queue.ts";
import { attemptChange } from "../../lifecycle/attempt.ts";
import { resizeCondition, resizeStage, type Claim } from "../../records/claim.ts";
import { KEYS } from "../../records/keys.ts";
import { expansionText, finishExpansion, type PV } from "../../records/pv.ts";
import type { Context, Controller } from "../controller.ts";
import { about } from "../events.ts";
import { decideExpansion, type ExpansionStep } from "./decide.ts";

/** Grows a volume when its claim asks for more. The API server has already checked that the class allows it. */
export class ResizeController implements Controller<Claim> {
  readonly cache: Cluster["claims"];
  readonly #context: Context;
  /** By claim uid, the recorded expansion that is known not to arrive any more, so its deadline need not pass. */
  readonly #spent = new Map<string, string>();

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
    this.#spent.delete(uid);
  }

  async reconcile(claim: Claim, task: Task): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const step = decideExpansion(cluster, claim);
    switch (step.do) {
      case "refuse":
        throw step.failure;
      case "grow":
        return report.step("expand", `grow the volume to ${formatQuantity(step.bytes)}`, () =>
          this.#grow(claim, step, task),
        );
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
    const { backends, cluster, report, leaderGuard, leader } = this.#context;
    const { record, bytes } = step;
    const progress = (message: string): void => report.tell(about(CLAIMS, claim), "Resizing", message);
    if (claim.resizing?.type !== "Resizing" || claim.bytes > (claim.allocated ?? Infinity)) {
      const message = `Growing the volume to ${formatQuantity(bytes)}`;
      await this.cache.edit(claim, resizeStage(claim, { type: "Resizing", message }), leaderGuard);
      progress(message);
    }
    const backend = await backends.open(record, task);
    const { expander } = backend;
    if (!expander)
      throw new Failure("InvalidInput", `${record.backend} volumes cannot grow`, {
        fix: "Copy the data to a larger claim.",
      });

    const earlier = step.volume.details.expansion;
    if (earlier) {
      const call = { signal: task.interrupt, progress };
      const deadline = this.#spent.get(claim.uid) === earlier.text ? 0 : earlier.deadline;
      await expander.settle(record, { ...call, deadline: await settlingDeadline(backend, deadline, call) });
    }

    let volume: PV = step.volume;
    let text = "";
    const attempt = {
      signal: leader.signal,
      interrupt: task.interrupt,
      progress,
      record: async (deadline: number) => {
        this.#spent.set(claim.uid, (text = expansionText(bytes, deadline)));
        volume = await cluster.pvs.edit(volume, { annotations: { [KEYS.expansion]: text } }, leaderGuard);
      },
      sending: () => {
        leader.assertHeld();
        this.#spent.delete(claim.uid);
      },
    };
    const grown = await attemptChange(backend, attempt, (job) =>
      expander.expand(record, bytes, job).catch((error) => {
        if (asFailure(error).outcome !== "unknown") this.#spent.set(claim.uid, text);
        throw error;
      }),
    );
    this.#spent.set(claim.uid, text);
    await cluster.pvs.edit(volume, finishExpansion(grown.bytes), leaderGuard);
    this.forget(claim);
  }
}
