// A change that is unsafe to repeat or to overtake, such as a create, is put on record before it is sent. Whoever comes
// next then knows that it may have happened, and how long to wait before looking.
import type { Attempt, Backend, Change } from "../backends/backend.ts";
import { DeadlineMissed } from "../backends/shared/deadline.ts";
import { asFailure, type Outcome } from "../base/failure.ts";
import type { LifecycleCall } from "./locks.ts";
import { awaitReady } from "./queue.ts";

/** How far ahead the deadline of a change is set. */
export const DEADLINE_WINDOW_MS = 10_000;
/** How far ahead a true deadline can seem to lie, since clocks read from a Date header can trail by a second. */
export const FURTHEST_DEADLINE_MS = DEADLINE_WINDOW_MS + 1_000;

/** The attempts for one owner or one volume. They are kept on a claim, on a PV, or only in memory. */
export interface AttemptStore {
  /** The latest on record, and how it ended. With none on record, the outcome is `known`. */
  latest(): { attempt?: Attempt; outcome: Outcome };
  save(attempt: Attempt): Promise<void>;
  learn(outcome: Outcome): void;
}

/** What this process knows of the attempts on record. Losing that costs only time. */
export class Outcomes {
  readonly #known = new Map<string, { deadline: number; outcome: Outcome }>();

  of(key: string, recorded: Attempt | undefined): Outcome {
    if (!recorded) return "known";
    const known = this.#known.get(key);
    return known?.deadline === recorded.deadline ? known.outcome : "unknown";
  }

  forget(key: string): void {
    this.#known.delete(key);
  }

  /** `write` puts an attempt where a successor will find it. */
  store(key: string, recorded: Attempt | undefined, write: (attempt: Attempt) => Promise<void>): AttemptStore {
    let attempt = recorded;
    const learn = (outcome: Outcome): void => void (attempt && this.#known.set(key, { ...attempt, outcome }));
    return {
      latest: () => ({ attempt, outcome: this.of(key, attempt) }),
      learn,
      save(next): Promise<void> {
        const isNew = next.deadline !== attempt?.deadline;
        attempt = next;
        // Until its change is sent it is known to have done nothing, even if the reply to this write is lost.
        if (isNew) learn("known");
        return write(next);
      },
    };
  }
}

export interface ChangeCall extends LifecycleCall {
  isRetry: boolean;
  /** The back end is up, and the change has joined its queue behind this many jobs. */
  queued?(ahead: number): void;
}

/** The clock that deadlines are on. */
export async function timeAt(backend: Backend, call: LifecycleCall): Promise<number> {
  await awaitReady(backend, call);
  return backend.serverTime?.() ?? Date.now();
}

/** The attempt to wait out, if any. A forged or missing deadline (`Infinity`) costs one window at most. */
export async function attemptInDoubt(
  backend: Backend,
  attempts: AttemptStore,
  call: LifecycleCall,
): Promise<Attempt | undefined> {
  const { attempt, outcome } = attempts.latest();
  if (!attempt || outcome === "known") return undefined;
  const furthest = (await timeAt(backend, call)) + FURTHEST_DEADLINE_MS;
  return { token: attempt.token, deadline: outcome === "unknown" ? Math.min(attempt.deadline, furthest) : 0 };
}

/** Records one change and sends it. The caller has been admitted, and no earlier attempt may be in doubt. */
export function attemptChange<T>(
  backend: Backend,
  attempts: AttemptStore,
  call: ChangeCall & Pick<Change, "ended">,
  send: (change: Change) => Promise<T>,
): Promise<T> {
  const { signal, progress, warn, isRetry, ended } = call;
  const renew = async (): Promise<Change> => {
    const deadline = (await timeAt(backend, call)) + DEADLINE_WINDOW_MS;
    await attempts.save({ deadline });
    const record = (token: string): Promise<void> => attempts.save({ deadline, token });
    call.guard?.();
    attempts.learn("unknown");
    return { signal, progress, warn, deadline, isRetry, ended, record, renew };
  };
  const attempt = async (): Promise<T> => {
    const change = await renew();
    try {
      const result = await send(change);
      attempts.learn("unknown-delivered");
      return result;
    } catch (error) {
      attempts.learn(asFailure(error).outcome);
      throw error;
    }
  };
  // One missed deadline, as when the server's clock has been set, is not worth a warning.
  return attempt().catch((error: unknown) => (error instanceof DeadlineMissed ? attempt() : Promise.reject(error)));
}
