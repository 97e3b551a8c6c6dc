import { backOffMs, pause } from "../base/async.ts";
import type { Failure } from "../base/failure.ts";
import type { Call } from "./backend.ts";

const FIRST_POLL_MS = 20;
const SLOWEST_POLL_MS = 1_000;
/** A shorter wait is not worth a word. */
const QUIET_MS = 300;

/** A step's answer when it has to be taken again. */
export const AGAIN = Symbol("again");

export interface Wait {
  /** What the user is told, once. */
  message: string;
  limitMs: number;
  overdue(): Failure;
}

/** Repeats a step, ever more slowly, until it gives a result. */
export async function poll<T>(call: Call, wait: Wait, step: () => Promise<T | typeof AGAIN>): Promise<T> {
  const started = Date.now();
  let hasTold = false;
  for (let polls = 1; ; polls++) {
    const result = await step();
    if (result !== AGAIN) return result;
    if (Date.now() - started > wait.limitMs) throw wait.overdue();
    if (!hasTold && Date.now() - started > QUIET_MS) {
      call.progress?.(wait.message);
      hasTold = true;
    }
    await pause(backOffMs(1 + (polls - 1) / 2, FIRST_POLL_MS, SLOWEST_POLL_MS), call.signal);
  }
}
