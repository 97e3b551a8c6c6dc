// The one loop in which back ends wait for their servers.
import { pause } from "../../base/async.ts";
import { asFailure, type Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";

/** Each divides the next, so that waits of any age wake on the same ticks. */
const PERIODS_MS = [25, 50, 100, 200, 400, 800] as const;
const EARLY_MS = 2;

export interface Timing {
  /** The pause before the next poll. */
  gapMs(polls: number, ageMs: number): number;
  /** A wait that is shorter than this is not reported. */
  quietMs: number;
  /** From this age on, `Pending.ifStuck` is reported as a warning. */
  warnAfterMs: number;
  /** From this age on, `Pending.ifStuck` is thrown. */
  limitMs: number;
}

export const QUIET_MS = 300;
const DEFAULTS: Timing = { gapMs: onSharedTicks(1 / 2), quietMs: QUIET_MS, warnAfterMs: Infinity, limitMs: Infinity };

/** What a poll returns while the wait has to go on. */
export class Pending {
  /** What the user is told. Absent when the caller explains the wait itself. */
  readonly message?: string;
  /** Absent for a wait that has no time limit. */
  readonly ifStuck?: Failure;
  /** How long the state had lasted by the server's account, which may be longer than this wait. */
  readonly ageMs: number;

  constructor(message?: string, ifStuck?: Failure, ageMs = 0) {
    this.message = message;
    this.ifStuck = ifStuck;
    this.ageMs = ageMs;
  }
}

/** Calls `poll` until it returns something other than `Pending`. `polls` counts the calls before this one. */
export async function waitFor<T>(
  call: Call,
  timing: Partial<Timing>,
  poll: (polls: number) => Promise<T | Pending>,
): Promise<T> {
  const { gapMs, quietMs, warnAfterMs, limitMs } = { ...DEFAULTS, ...timing };
  const started = Date.now();
  let [told, warned]: (string | undefined)[] = [];
  for (let polls = 0; ; polls++) {
    const result = await poll(polls);
    if (!(result instanceof Pending)) return result;
    const { message, ifStuck } = result;
    const ageMs = Date.now() - started;
    if (ifStuck && ageMs > limitMs) throw ifStuck;
    if (ifStuck && Math.max(ageMs, result.ageMs) > warnAfterMs && warned !== ifStuck.message) {
      warned = ifStuck.message;
      call.warn?.(ifStuck);
    }
    // No progress is reported after a warning, which has to stay the latest event while its cause lasts.
    if (message && message !== told && !warned && ageMs >= quietMs) {
      told = message;
      call.progress?.(message);
    }
    await pause(gapMs(polls + 1, ageMs), call.signal);
  }
}

/**
 * Polls ever more slowly, so that the end of a wait is seen late by at most the share `lateness` of its length. All
 * waits wake on the same ticks of the clock, and so can share a request.
 */
export function onSharedTicks(lateness: number): Timing["gapMs"] {
  return (_polls, ageMs) => {
    const period = PERIODS_MS.findLast((ms) => ms <= ageMs * lateness) ?? PERIODS_MS[0];
    // A timer can fire a little early, and must not then wait for the same tick again.
    return period - ((Date.now() + EARLY_MS) % period) + EARLY_MS;
  };
}

/** For a failure while waiting for a change that the back end has accepted, and may still complete. */
export function rethrowAsDelivered(error: unknown, { signal }: Call): never {
  signal.throwIfAborted();
  throw asFailure(error).with({ outcome: "unknown-delivered" });
}
