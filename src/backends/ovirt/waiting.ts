import { backOffMs, pause } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Call, DeadlineJob } from "../backend.ts";
import { Locked } from "./replies.ts";

const FIRST_POLL_MS = 20;
const SLOWEST_POLL_MS = 1_000;
/** How long a request that has been sent may take to show in the engine. */
const TRANSIT_MS = 3_000;
const QUIET_MS = 300;
const LOCK_LIMIT_MS = 5 * 60_000;

/** A step's answer when it has to be taken again. */
export const AGAIN = Symbol("again");

/** Repeats a step until it gives a result and no lock refuses it. `what` completes "Waiting for the engine to…". */
export async function waitFor<T>(
  what: string,
  call: Call,
  step: () => Promise<T | typeof AGAIN>,
  limitMs = LOCK_LIMIT_MS,
): Promise<T> {
  const started = Date.now();
  let hasTold = false;
  for (let polls = 1; ; polls++) {
    const result = await step().catch((error: unknown): Locked => {
      if (error instanceof Locked) return error;
      throw error;
    });
    if (result !== AGAIN && !(result instanceof Locked)) return result;
    if (Date.now() - started > limitMs) {
      if (result instanceof Locked) throw result;
      throw new Failure("Busy", `the oVirt engine took more than ${limitMs / 60_000} minutes to ${what}`, {
        fix: "See the engine's Tasks list. If no task is running, free the disk with the engine's unlock_entity.sh.",
        outcome: "unknown-delivered",
      });
    }
    if (!hasTold && Date.now() - started > QUIET_MS) {
      call.progress?.(`Waiting for the oVirt engine to ${what}. If this lasts, see the engine's Tasks list.`);
      hasTold = true;
    }
    await pause(backOffMs(1 + (polls - 1) / 2, FIRST_POLL_MS, SLOWEST_POLL_MS), call.signal);
  }
}

/** Waits until a request that was sent by the deadline can be expected to show. The engine has no way to refuse it. */
export async function outlast(deadline: number, call: Call): Promise<void> {
  if (hasOutlasted(deadline)) return;
  call.progress?.("Waiting until an earlier request to the oVirt engine can no longer arrive.");
  while (!hasOutlasted(deadline)) await pause(deadline + TRANSIT_MS - Date.now(), call.signal);
}

export function hasOutlasted(deadline: number): boolean {
  return Date.now() >= deadline + TRANSIT_MS;
}

export function requireInTime({ deadline }: DeadlineJob): void {
  if (Date.now() <= deadline) return;
  throw new Failure("Timeout", "the request's deadline passed before the oVirt engine was ready for it", {
    fix: "Nothing was changed, and Stowage tries again. If this lasts, check the engine's load and its Tasks list.",
  });
}
