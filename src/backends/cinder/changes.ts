// Sends a create or an expansion to Cinder, and follows a create to its end.
import { Failure } from "../../base/failure.ts";
import type { Call, Change } from "../backend.ts";
import { inTime } from "../shared/deadline.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import { causeOf, failedTask, rethrowWithUsage } from "./causes.ts";
import type { Cloud } from "./cloud.ts";

/** Cinder tries each create three times, and Stowage then deletes the failed item, so a retry is not free. */
const RETRY_FAILED_CREATE_MS = 5_000;
const DOING = { volume: "create the volume", snapshot: "take the snapshot" };

/** `send` makes the request with the guard that it is given. Cinder queues the work itself, so the job's turn then ends. */
export async function submit<T>(cloud: Cloud, change: Change, send: (guard: () => void) => Promise<T>): Promise<T> {
  const accepted = await send(inTime(change, "Cinder")).catch((error) => rethrowWithUsage(cloud, error, change));
  change.ended?.();
  return accepted;
}

interface Accepted<Item, T> {
  kind: keyof typeof DOING;
  id: string;
  /** Resolves once its status is no longer `creating`; with `undefined` if it has gone. */
  waitUntilMade(): Promise<Item | undefined>;
  convert(item: Item): Promise<T>;
  remove(): Promise<void>;
  /** Adds what is known of this kind of item to the cause that Cinder has recorded. */
  explain(failure: Failure): Promise<Failure>;
}

export async function followCreate<Item extends { status: string }, T>(
  cloud: Cloud,
  accepted: Accepted<Item, T>,
  call: Call,
): Promise<T> {
  const result = await finish(cloud, accepted, call).catch((error) => rethrowAsDelivered(error, call));
  if (result instanceof Failure) throw result;
  return result;
}

/** A failure with a definite outcome is returned and not thrown, so that the caller does not mark it as unknown. */
async function finish<Item extends { status: string }, T>(
  cloud: Cloud,
  { kind, id, waitUntilMade, convert, remove, explain }: Accepted<Item, T>,
  call: Call,
): Promise<T | Failure> {
  const item = await waitUntilMade();
  if (!item || item.status === "deleting") {
    const fix = `Check for a job that cleans up ${kind}s in this project. Stowage makes another.`;
    // A lagging replica of Cinder's database gives the same answer, so the item may exist and must be searched for.
    return new Failure("Conflict", `${kind} ${id} vanished while Cinder was making it`, { fix, outcome: "unknown" });
  }
  if (!["error", "error_restoring"].includes(item.status)) return convert(item);
  const failure = await explain(failedTask(DOING[kind], await causeOf(cloud, id, call), RETRY_FAILED_CREATE_MS));
  call.warn?.(failure);
  await remove();
  return failure;
}
