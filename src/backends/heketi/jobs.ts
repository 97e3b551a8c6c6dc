import { setImmediate } from "node:timers/promises";
import { backOffMs, pause, sleep } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Job } from "../backend.ts";
import type { Slots } from "../slots.ts";
import { CHECK_ADDRESS, OPERATION_LIST } from "./diagnosis.ts";
import { Pacing } from "./pacing.ts";
import { isIdNotFound, isPlainText, isRefusal, type Reply } from "./replies.ts";
import type { Request, Session } from "./session.ts";
import { explained } from "./waiting.ts";

const LONGEST_JOB_MINUTES = 30;
const LONGEST_SILENCE_MS = 120_000;
/** How long a change with no deadline is offered to a busy Heketi. */
const BUSY_PATIENCE_MS = 10_000;
/** A change sent closer to its deadline than this might expire on the way. */
const LAST_CALL_MS = 500;
/** A failed job can leave space allocated. */
const FAILED_JOB_RETRY_MS = 10_000;
const LONGEST_LULL_MS = 200;

export interface Change extends Request {
  method: "POST" | "DELETE";
  /** Completes "could not …". */
  step: string;
  /** Awaited before each time that the request is sent. */
  confirm?(): Promise<void>;
}

/** Starts Heketi's jobs and follows them to their end. One serves every login at an address. */
export class JobRunner {
  readonly #slots: Slots;
  readonly #pacing = new Map<string, Pacing>();
  #lull: Promise<unknown> | undefined;

  constructor(slots: Slots) {
    this.#slots = slots;
  }

  /** Starts no job for a moment, while `read` looks at Heketi. */
  duringLull<T>(read: () => Promise<T>): Promise<T> {
    const result = read();
    this.#lull ??= Promise.race([Promise.allSettled([result]), sleep(LONGEST_LULL_MS)]).then(() => {
      this.#lull = undefined;
    });
    return result;
  }

  /** Resolves with the reply that ends the job (303 or 204), or with the change's own "Id not found". */
  async run(session: Session, change: Change, job: Job): Promise<Reply> {
    const reply = await this.#offer(session, change, job);
    if (isIdNotFound(reply)) {
      job.ended();
      return reply;
    }
    if (reply.status !== 202) throw session.diagnose(reply, change.step);
    const id = session.idIn(reply, "/queue");
    if (!id) {
      throw new Failure("BadReply", `could not ${change.step}: ${reply.operation} answered 202 with no job to follow`, {
        fix: CHECK_ADDRESS,
        outcome: "unknown",
      });
    }
    const pacing = this.#pacing.get(reply.operation) ?? new Pacing();
    this.#pacing.set(reply.operation, pacing);
    const waiting = `Waiting for Heketi's job to ${change.step}. If this lasts, see ${OPERATION_LIST}.`;
    const end = await explained(job, waiting, follow({ session, id, step: change.step, pacing, job }));
    job.ended();
    // The job that takes over the slot sends its request first.
    await setImmediate();
    if (end.status < 400) return end;
    throw endedBadly(session, end, change);
  }

  async #offer(session: Session, change: Change, job: Job): Promise<Reply> {
    let lastCall = change.deadline && change.deadline - LAST_CALL_MS;
    for (let refusals = 1; ; refusals++) {
      await this.#lull;
      await change.confirm?.();
      const waiting = `Waiting for Heketi to accept the request to ${change.step}. If this lasts, check its health.`;
      const reply = await explained(job, waiting, session.send({ ...change, signal: job.signal }));
      if (reply.status !== 429 || !isRefusal(reply)) return reply;
      if (refusals === 1) this.#slots.shrink();
      job.progress?.(
        `Heketi is busy with other operations. If this lasts, look for stuck ones with ${OPERATION_LIST}.`,
      );
      const waitMs = backOffMs(refusals, 20, 400);
      lastCall ??= session.clock.now() + BUSY_PATIENCE_MS;
      if (session.clock.now() + waitMs > lastCall) return reply;
      await pause(waitMs, job.signal);
    }
  }
}

interface Following {
  session: Session;
  id: string;
  step: string;
  pacing: Pacing;
  job: Job;
}

async function follow(following: Following): Promise<Reply> {
  const { step, pacing, job } = following;
  const started = performance.now();
  const age = (): number => performance.now() - started;
  let lastPendingMs = 0;
  for (let polls = 0; age() < LONGEST_JOB_MINUTES * 60_000; polls++) {
    const gapMs = pacing.gapMs(lastPendingMs, polls) - (age() - lastPendingMs);
    // Gaps count from the start of the last poll, but a slow Heketi still gets a breath between two.
    if (polls > 0 || gapMs > 0) await pause(Math.max(1, gapMs), job.signal);
    const askedMs = age();
    const reply = await poll(following);
    if (reply.status !== 200) {
      if (reply.status < 400) pacing.record((lastPendingMs + askedMs) / 2);
      return reply;
    }
    lastPendingMs = askedMs;
  }
  throw new Failure("Timeout", `Heketi's job to ${step} is still running after ${LONGEST_JOB_MINUTES} minutes`, {
    fix: `Look for it with ${OPERATION_LIST}, and check the storage nodes.`,
    outcome: "unknown-delivered",
  });
}

/** Asks until Heketi itself answers. The job runs on whatever happens to a poll. */
async function poll({ session, id, step, job }: Following): Promise<Reply> {
  const giveUpAt = performance.now() + LONGEST_SILENCE_MS;
  for (let failures = 1; ; failures++) {
    let failure: Failure;
    try {
      const reply = await session.send({ route: "/queue/:id", id, signal: job.signal });
      if (isJobState(reply)) return reply;
      failure = session.diagnose(reply, `follow the job to ${step}`);
    } catch (error) {
      job.signal.throwIfAborted();
      if (!(error instanceof Failure)) throw error;
      failure = error;
    }
    // Only a new Secret cures these, and it comes with a new session.
    const lasting = ["Credentials", "Permission", "Certificate"].includes(failure.code);
    if (lasting || performance.now() > giveUpAt) throw failure.with({ outcome: "unknown-delivered" });
    job.progress?.(`Still following Heketi's job to ${step}, but ${failure.explanation}`);
    await pause(backOffMs(failures, 25, 1_000), job.signal);
  }
}

function isJobState(reply: Reply): boolean {
  if (reply.status === 200) return reply.headers["x-pending"] === "true";
  if (reply.status === 500) return isPlainText(reply);
  return reply.status === 303 || reply.status === 204 || isIdNotFound(reply);
}

function endedBadly(session: Session, end: Reply, { step, method }: Change): Failure {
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
