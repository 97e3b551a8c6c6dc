// Waiting for a back end: for it to answer, and for a turn at it.
import type { Backend, Call } from "../backends/backend.ts";
import { explained } from "../backends/progress.ts";
import { UNINTERRUPTED } from "../base/async.ts";
import { asFailure } from "../base/failure.ts";
import type { LifecycleCall } from "./locks.ts";

const UNANSWERED = "Waiting for the back end to answer. If this lasts, check its address and its health.";
const HEALTH_PERIOD_MS = 400;

/** The calls that are queued at each back end, with the cause that each was last told. */
const queued = new WeakMap<Backend, Map<Call, string | undefined>>();

export function awaitReady(backend: Backend, { signal, interrupt = signal, progress }: LifecycleCall): Promise<void> {
  return explained({ signal, progress }, UNANSWERED, backend.ready({ signal: interrupt }));
}

/** A queued call makes no request of its own, so it is told here of an outage that holds up those ahead of it. */
export async function awaitTurn(backend: Backend, call: Call, turn: Promise<void>): Promise<void> {
  const calls = queued.get(backend) ?? watchHealth(backend);
  calls.set(call, undefined);
  try {
    await turn;
  } finally {
    calls.delete(call);
  }
}

function watchHealth(backend: Backend): Map<Call, string | undefined> {
  const calls = new Map<Call, string | undefined>();
  const tell = (error: unknown): void => {
    const failure = asFailure(error);
    for (const [call, told] of calls) {
      if (told !== failure.message) call.warn?.(failure);
      calls.set(call, failure.message);
    }
  };
  const timer = setInterval(() => {
    if (calls.size > 0) return void backend.ready({ signal: UNINTERRUPTED }).catch(tell);
    clearInterval(timer);
    queued.delete(backend);
  }, HEALTH_PERIOD_MS).unref();
  queued.set(backend, calls);
  return calls;
}
