import { setImmediate } from "node:timers/promises";
import { backOffMs, sleep } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Job } from "../backend.ts";
import { Pending, waitFor } from "../shared/polling.ts";
import { explained } from "../shared/progress.ts";
import type { Limiter } from "../shared/limiter.ts";
import { CHECK_ADDRESS, OPERATION_LIST } from "./diagnosis.ts";
import { follow } from "./follow.ts";
import { Pacing } from "./pacing.ts";
import { isIdNotFound, isRefusal, type Reply } from "./replies.ts";
import type { Request, Session } from "./session.ts";

/** How long a change with no deadline is offered to a busy Heketi. */
const BUSY_PATIENCE_MS = 10_000;
const LONGEST_BUSY_GAP_MS = 400;
const BUSY_TIMING = { quietMs: 0, gapMs: (refusals: number) => backOffMs(refusals, 20, LONGEST_BUSY_GAP_MS) };
const BUSY = `Heketi is busy with other operations. If this lasts, look for stuck ones with ${OPERATION_LIST}.`;
/** A change sent closer to its deadline than this might expire on the way. */
const LAST_CALL_MS = 500;
/** A failed job can leave space allocated, so its retry waits this long. */
const FAILED_JOB_RETRY_MS = 10_000;
const LONGEST_PAUSE_MS = 200;

export interface JobRequest extends Request {
  method: "POST" | "DELETE";
  /** Completes "could not …". */
  step: string;
}

/** Starts Heketi's jobs and follows them to their end. One serves every login at an address. */
export class JobRunner {
  readonly #limiter: Limiter;
  readonly #pacing = new Map<string, Pacing>();
  #pause: Promise<unknown> | undefined;

  constructor(limiter: Limiter) {
    this.#limiter = limiter;
  }

  /** Holds back new jobs for a moment, so that Heketi's list of operations stays still while `read` runs. */
  whilePaused<T>(read: () => Promise<T>): Promise<T> {
    const result = read();
    this.#pause ??= Promise.race([Promise.allSettled([result]), sleep(LONGEST_PAUSE_MS)]).then(() => {
      this.#pause = undefined;
    });
    return result;
  }

  /** Resolves with the reply that ends the job (303 or 204), or with the change's own "Id not found". */
  async run(session: Session, request: JobRequest, job: Job): Promise<Reply> {
    const end = await this.#startAndFollow(session, request, job).finally(job.ended);
    // Let the job that takes over the permit send its request before this one goes on to its reads.
    await setImmediate();
    return end;
  }

  async #startAndFollow(session: Session, request: JobRequest, job: Job): Promise<Reply> {
    const reply = await this.#offer(session, request, job);
    if (isIdNotFound(reply)) return reply;
    if (reply.status !== 202) throw session.diagnose(reply, request.step);
    const id = session.idIn(reply, "/queue");
    if (!id) {
      const cause = `could not ${request.step}: ${reply.operation} answered 202 with no job to follow`;
      throw new Failure("BadReply", cause, { fix: CHECK_ADDRESS, outcome: "unknown" });
    }
    const pacing = this.#pacing.get(reply.operation) ?? new Pacing();
    this.#pacing.set(reply.operation, pacing);
    const waiting = `Waiting for Heketi's job to ${request.step}. If this lasts, see ${OPERATION_LIST}.`;
    const end = await explained(job, waiting, follow({ session, id, step: request.step, pacing, job }));
    if (end.status < 400) return end;
    throw endedBadly(session, end, request);
  }

  #offer(session: Session, request: JobRequest, job: Job): Promise<Reply> {
    let lastCall = request.deadline && request.deadline - LAST_CALL_MS;
    return waitFor(job, BUSY_TIMING, async (refusals) => {
      await this.#pause;
      await request.confirm?.();
      const waiting = `Waiting for Heketi to accept the request to ${request.step}. If this lasts, check its health.`;
      const reply = await explained(job, waiting, session.send({ ...request, signal: job.signal }));
      if (reply.status !== 429 || !isRefusal(reply)) return reply;
      if (refusals === 0) this.#limiter.shrink();
      lastCall ??= session.clock.now() + BUSY_PATIENCE_MS;
      return session.clock.now() + LONGEST_BUSY_GAP_MS > lastCall ? reply : new Pending(BUSY);
    });
  }
}

function endedBadly(session: Session, end: Reply, { step, method }: JobRequest): Failure {
  const outcome = "unknown-delivered";
  if (end.status === 404) {
    return new Failure("NotFound", `Heketi no longer knows its job to ${step}, as happens when it restarts`, {
      fix: "Stowage finds out by itself what the job did. If this recurs, check why Heketi restarts.",
      outcome,
    });
  }
  const failure = session.diagnose({ ...end, operation: "Heketi's job" }, step);
  return failure.with({ outcome, retryAfterMs: method === "POST" ? FAILED_JOB_RETRY_MS : 0 });
}
