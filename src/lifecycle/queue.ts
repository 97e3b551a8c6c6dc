// Waiting for a back end: for it to answer, and for a turn at it.
import type { Backend, Call, Lane } from "../backends/backend.ts";
import { explained } from "../backends/shared/progress.ts";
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

/**
 * Runs `work` in its turn at the back end. Take a volume's lock inside it and never around it, so that an attach or a
 * detach does not wait for the whole queue. `ended` gives the turn up before the work is over.
 */
export async function whenAdmitted<T>(
  backend: Backend,
  lane: Lane,
  call: LifecycleCall & { queued?(ahead: number): void },
  work: (ended: () => void) => Promise<T>,
): Promise<T> {
  await awaitReady(backend, call);
  const permit = backend.queue.join(lane);
  try {
    call.queued?.(permit.ahead);
    await awaitTurn(backend, call, permit.take(call.interrupt ?? call.signal));
    return await work(permit.release);
  } finally {
    permit.release();
  }
}

/** A queued call makes no request of its own, so it is told here of an outage that holds up those ahead of it. */
async function awaitTurn(backend: Backend, call: Call, turn: Promise<void>): Promise<void> {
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
