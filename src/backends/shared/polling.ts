import { pause } from "../../base/async.ts";
import { asFailure, type Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";

/** Each divides the next, so that waits of any age share ticks. */
const PERIODS_MS = [25, 50, 100, 200, 400, 800] as const;
const EARLY_MS = 2;
/** A shorter wait is not worth a word. */
const QUIET_MS = 300;

/** A step's answer when it has to be taken again. */
export const AGAIN = Symbol("again");

export interface Wait {
  /** What the user is told, once. */
  message: string;
  limitMs: number;
  /** As for `nextPoll`. */
  lateness?: number;
  overdue(): Failure;
}

/**
 * Sleeps until a wait of this age is due another look, so that its end is seen within the share `lateness` of its
 * length. All who wait wake on the same ticks of the clock, and so can share a request.
 */
export function nextPoll(ageMs: number, lateness: number, signal: AbortSignal): Promise<void> {
  const period = PERIODS_MS.findLast((ms) => ms <= ageMs * lateness) ?? PERIODS_MS[0];
  // A timer can fire a little early, and must not then wait for the same tick again.
  return pause(period - ((Date.now() + EARLY_MS) % period) + EARLY_MS, signal);
}

/** Repeats a step, ever more slowly, until it gives a result. */
export async function poll<T>(call: Call, wait: Wait, step: () => Promise<T | typeof AGAIN>): Promise<T> {
  const started = Date.now();
  let hasTold = false;
  for (;;) {
    const result = await step();
    if (result !== AGAIN) return result;
    if (Date.now() - started > wait.limitMs) throw wait.overdue();
    if (!hasTold && Date.now() - started > QUIET_MS) {
      call.progress?.(wait.message);
      hasTold = true;
    }
    await nextPoll(Date.now() - started, wait.lateness ?? 1 / 2, call.signal);
  }
}

/** For a failure while waiting for a change that the back end has accepted, and may still complete. */
export function rethrowAsDelivered(error: unknown, { signal }: Call): never {
  signal.throwIfAborted();
  throw asFailure(error).with({ outcome: "unknown-delivered" });
}
