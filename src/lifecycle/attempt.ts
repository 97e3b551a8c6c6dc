import { DEADLINE_WINDOW_MS, type Backend, type Call, type DeadlineJob } from "../backends/backend.ts";
import { explained } from "../backends/progress.ts";

/** How far ahead a true deadline can seem to lie, since clocks read from a Date header can trail by a second. */
export const FURTHEST_DEADLINE_MS = DEADLINE_WINDOW_MS + 1_000;
const UNANSWERED = "Waiting for the back end to answer. If this lasts, check its address and its health.";

export interface Attempt extends Call {
  /** Ends the waits that come before anything is recorded. Defaults to `signal`. */
  interrupt?: AbortSignal;
  /** The back end is up, and the attempt has joined its queue behind this many jobs. */
  queued?(ahead: number): void;
  /** Stores the deadline where a successor will find it. It is called again if the deadline runs short unused. */
  record(deadline: number): Promise<void>;
  /** Called straight before the change is sent; it throws to veto. Until then, nothing can have happened. */
  sending?(): void;
}

/** The back end's clock, with a word to the user if it is slow to answer. */
export function backendTime(backend: Backend, call: Call): Promise<number> {
  return explained(call, UNANSWERED, backend.ready(call));
}

/**
 * Sends one change that is unsafe to repeat: a create or an expansion. Its deadline is on record before it is sent,
 * so whoever comes next knows how long to wait before looking.
 */
export async function attemptChange<T>(
  backend: Backend,
  attempt: Attempt,
  send: (job: DeadlineJob) => Promise<T>,
): Promise<T> {
  const { signal, progress, interrupt = signal } = attempt;
  const recordDeadline = async (): Promise<{ deadline: number; recordedAt: number }> => {
    const deadline = (await backend.ready({ signal })) + DEADLINE_WINDOW_MS;
    const recordedAt = performance.now();
    await attempt.record(deadline);
    return { deadline, recordedAt };
  };

  await backendTime(backend, { signal: interrupt, progress });
  const permit = backend.limiter.join("create");
  try {
    attempt.queued?.(permit.ahead);
    await permit.near(interrupt);
    let record = await recordDeadline();
    await permit.take(interrupt);
    if (performance.now() - record.recordedAt > DEADLINE_WINDOW_MS / 2) record = await recordDeadline();
    attempt.sending?.();
    return await send({ signal, progress, deadline: record.deadline, ended: permit.release });
  } finally {
    permit.release();
  }
}

/** The deadline to settle against. A forged or missing one (pass `Infinity`) costs one window at most. */
export async function settlingDeadline(backend: Backend, recorded: number, call: Call): Promise<number> {
  return Math.min(recorded, (await backendTime(backend, call)) + FURTHEST_DEADLINE_MS);
}
