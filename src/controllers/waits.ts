import type { Failure } from "../base/failure.ts";
import type { Subject } from "../kube/events.ts";
import type { Task } from "../kube/work-queue.ts";
import { failedTo, type Reason, type Reporter } from "./events.ts";

/** Longer than the back-off between two tries, and than a request's time limit. */
const WARNING_LASTS_MS = 20_000;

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

  /** Says that the work has begun, which can wait and is dropped if it has failed by then. */
  announce(message: string): void {
    if (this.#warning) return;
    for (const subject of this.#subjects()) {
      this.#report.tell(subject, this.#reasons.progress, message, { routine: true, yieldsToWarning: true });
    }
  }
}
