// Follows one of Heketi's jobs to its end.
import { backOffMs, pause } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Job } from "../backend.ts";
import { OPERATION_LIST } from "./diagnosis.ts";
import type { Pacing } from "./pacing.ts";
import { isIdNotFound, isPlainText, type Reply } from "./replies.ts";
import type { Session } from "./session.ts";

const LONGEST_JOB_MINUTES = 30;
const LONGEST_SILENCE_MS = 120_000;

interface Following {
  session: Session;
  id: string;
  step: string;
  pacing: Pacing;
  job: Job;
}

export async function follow(following: Following): Promise<Reply> {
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
    job.warn?.(failure.with({ message: `lost sight of Heketi's job, which may still be running: ${failure.message}` }));
    await pause(backOffMs(failures, 25, 1_000), job.signal);
  }
}

function isJobState(reply: Reply): boolean {
  if (reply.status === 200) return reply.headers["x-pending"] === "true";
  if (reply.status === 500) return isPlainText(reply);
  return reply.status === 303 || reply.status === 204 || isIdNotFound(reply);
}
