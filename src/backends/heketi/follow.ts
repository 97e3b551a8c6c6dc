// Follows one of Heketi's jobs to its end.
import { backOffMs, pause } from "../../base/async.ts";
import { Failure, onlyFailure } from "../../base/failure.ts";
import type { Job } from "../backend.ts";
import { Pending, waitFor } from "../shared/polling.ts";
import { OPERATION_LIST } from "./diagnosis.ts";
import type { Pacing } from "./pacing.ts";
import { isIdNotFound, isPlainText, type Reply } from "./replies.ts";
import type { Session } from "./session.ts";

const LONGEST_JOB_MINUTES = 30;
const SILENCE_TIMING = { limitMs: 120_000, gapMs: (failures: number) => backOffMs(failures, 25, 1_000) };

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
  // Gaps count from the start of the last poll, so that a slow reply does not make the next poll late.
  const gapMs = (polls: number): number => pacing.gapMs(lastPendingMs, polls) - (age() - lastPendingMs);
  const cause = `Heketi's job to ${step} is still running after ${LONGEST_JOB_MINUTES} minutes`;
  const fix = `Look for it with ${OPERATION_LIST}, and check the storage nodes.`;
  const overdue = new Failure("Timeout", cause, { fix, outcome: "unknown-delivered" });
  if (gapMs(0) > 0) await pause(gapMs(0), job.signal);
  return waitFor(job, { gapMs, limitMs: LONGEST_JOB_MINUTES * 60_000 }, async () => {
    const askedMs = age();
    const reply = await readJobState(following);
    if (reply.status === 200) {
      lastPendingMs = askedMs;
      return new Pending(undefined, overdue);
    }
    if (reply.status < 400) pacing.record((lastPendingMs + askedMs) / 2);
    return reply;
  });
}

/** Asks until Heketi itself answers. The job goes on running, whatever happens to one request. */
function readJobState({ session, id, step, job }: Following): Promise<Reply> {
  return waitFor(job, SILENCE_TIMING, async () => {
    const reply = await session.send({ route: "/queue/:id", id, signal: job.signal }).catch(onlyFailure);
    if (!(reply instanceof Failure) && isJobState(reply)) return reply;
    job.signal.throwIfAborted();
    const cause = reply instanceof Failure ? reply : session.diagnose(reply, `follow the job to ${step}`);
    const failure = cause.with({ outcome: "unknown-delivered" });
    // Only a change to the Secret fixes these, and that opens a new session.
    if (["Credentials", "Permission", "Certificate"].includes(failure.code)) throw failure;
    job.warn?.(failure.with({ message: `lost sight of Heketi's job, which may still be running: ${failure.message}` }));
    return new Pending(undefined, failure);
  });
}

function isJobState(reply: Reply): boolean {
  if (reply.status === 200) return reply.headers["x-pending"] === "true";
  if (reply.status === 500) return isPlainText(reply);
  return reply.status === 303 || reply.status === 204 || isIdNotFound(reply);
}
