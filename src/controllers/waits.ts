import type { Failure } from "../base/failure.ts";
import type { Subject } from "../kube/events.ts";
import type { Task } from "../kube/work-queue.ts";
import { failedTo, type Reason, type Reporter } from "./events.ts";

/** Longer than the back-off between two tries, and than a request's time limit. */
const WARNING_LASTS_MS = 20_000;
/** That a step has begun is news only if it is still running after this long. */
const ANNOUNCE_AFTER_MS = 700;

/**
 * What one run tells the user while it waits. A warning is to stay the latest event while its cause lasts, so progress
 * is held back after one, and in a retry, until the run has outlasted the failure.
 */
export class Waits {
  readonly #report: Reporter;
  readonly #task: Task;
  readonly #subjects: () => readonly Subject[];
  readonly #reasons: { progress: Reason; failure: Reason };
  readonly #doing: string;
  #warning?: { message?: string; until: number };
  #held?: NodeJS.Timeout;
  #beginning?: { message: string; timer: NodeJS.Timeout };

  /** `doing` completes "Failed to …". */
  constructor(
    report: Reporter,
    task: Task,
    subjects: () => readonly Subject[],
    reasons: { progress: Reason; failure: Reason },
    doing: string,
  ) {
    this.#report = report;
    this.#task = task;
    this.#subjects = subjects;
    this.#reasons = reasons;
    this.#doing = doing;
    if (task.failures > 0) this.#warning = { until: performance.now() + WARNING_LASTS_MS };
  }

  readonly progress = (message: string): void => {
    this.#tellBeginning();
    clearTimeout(this.#held);
    const quietMs = (this.#warning?.until ?? 0) - performance.now();
    if (quietMs > 0) {
      this.#held = setTimeout(() => this.#task.isRunning && this.progress(message), quietMs).unref();
      return;
    }
    this.#warning = undefined;
    for (const subject of this.#subjects()) this.#report.tell(subject, this.#reasons.progress, message);
  };

  readonly warn = (failure: Failure): void => {
    clearTimeout(this.#held);
    const { explanation } = failedTo(this.#doing, failure);
    if (explanation !== this.#warning?.message) {
      for (const subject of this.#subjects()) this.#report.tell(subject, this.#reasons.failure, explanation);
    }
    this.#warning = { message: explanation, until: performance.now() + WARNING_LASTS_MS };
  };

  /** Says that the work has begun, unless it ends quickly. */
  begin(message: string): void {
    clearTimeout(this.#beginning?.timer);
    const timer = setTimeout(() => this.#tellBeginning(), ANNOUNCE_AFTER_MS).unref();
    this.#beginning = { message, timer };
  }

  /** Gives news that can wait, and that is dropped if the work has failed by then. */
  announce(message: string): void {
    if (this.#warning) return;
    for (const subject of this.#subjects()) {
      this.#report.tell(subject, this.#reasons.progress, message, { routine: true, yieldsToWarning: true });
    }
  }

  #tellBeginning(): void {
    const { message, timer } = this.#beginning ?? {};
    clearTimeout(timer);
    this.#beginning = undefined;
    if (message && this.#task.isRunning) this.announce(message);
  }
}
