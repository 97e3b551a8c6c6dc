// The engine locks a disk for as long as a task on it runs, and refuses other changes meanwhile.
import { Failure } from "../../base/failure.ts";
import type { Call, VolumeRef } from "../backend.ts";
import { Pending, waitFor } from "../shared/polling.ts";
import type { Engine } from "./engine.ts";
import { Locked } from "./replies.ts";
import { requireDisk, type Disk } from "./resources.ts";

const LOCK_LIMIT_MS = 5 * 60_000;

/** What a step returns when it has to be repeated. */
export const AGAIN = Symbol("again");

/** Repeats a step until it gives a result and no lock refuses it. `what` completes "Waiting for the engine to…". */
export function whileLocked<T>(
  what: string,
  call: Call,
  step: () => Promise<T | typeof AGAIN>,
  limitMs = LOCK_LIMIT_MS,
): Promise<T> {
  const message = `Waiting for the oVirt engine to ${what}. If this lasts, see the engine's Tasks list.`;
  const overdue = new Failure("Busy", `the oVirt engine took more than ${limitMs / 60_000} minutes to ${what}`, {
    fix: "See the engine's Tasks list. If no task is running, free the disk with the engine's unlock_entity.sh. If the disk was being created, do that only once its claim is Bound or deleted.",
    outcome: "unknown-delivered",
  });
  return waitFor<T>(call, { limitMs }, () =>
    step().then(
      (result) => (result === AGAIN ? new Pending(message, overdue) : result),
      (error: unknown) => (error instanceof Locked ? new Pending(message, error) : Promise.reject(error)),
    ),
  );
}

/** The disk, once no task runs on it. `verb` says what that task does to it. */
export function unlockedDisk(engine: Engine, { id, name }: VolumeRef, verb: string, call: Call): Promise<Disk> {
  return whileLocked(`${verb} disk ${name}`, call, async () => {
    const disk = await requireDisk(engine, id, call);
    return disk.status === "locked" ? AGAIN : disk;
  });
}
