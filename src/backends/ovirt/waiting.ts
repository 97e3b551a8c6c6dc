import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import { AGAIN, poll } from "../shared/polling.ts";
import { Locked } from "./replies.ts";

const LOCK_LIMIT_MS = 5 * 60_000;

/** Repeats a step until it gives a result and no lock refuses it. `what` completes "Waiting for the engine to…". */
export function waitFor<T>(
  what: string,
  call: Call,
  step: () => Promise<T | typeof AGAIN>,
  limitMs = LOCK_LIMIT_MS,
): Promise<T> {
  let lock: Locked | undefined;
  const overdue = (): Failure =>
    lock ??
    new Failure("Busy", `the oVirt engine took more than ${limitMs / 60_000} minutes to ${what}`, {
      fix: "See the engine's Tasks list. If no task is running, free the disk with the engine's unlock_entity.sh.",
      outcome: "unknown-delivered",
    });
  const message = `Waiting for the oVirt engine to ${what}. If this lasts, see the engine's Tasks list.`;
  return poll(call, { message, limitMs, overdue }, () => {
    lock = undefined;
    return step().catch((error: unknown): typeof AGAIN => {
      if (!(error instanceof Locked)) throw error;
      lock = error;
      return AGAIN;
    });
  });
}
