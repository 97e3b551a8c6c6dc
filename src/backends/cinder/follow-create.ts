// What follows once Cinder has accepted the create of a volume or a snapshot.
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import { causeOf, failedTask } from "./causes.ts";
import type { Cloud } from "./cloud.ts";

/** Each failed create costs the storage three tries, and a delete. */
const RETRY_FAILED_CREATE_MS = 5_000;
const DOING = { volume: "create the volume", snapshot: "take the snapshot" };

interface Accepted<Item, T> {
  kind: keyof typeof DOING;
  id: string;
  /** Resolves once its status is no longer `creating`; with `undefined` if it has gone. */
  outwait(): Promise<Item | undefined>;
  present(item: Item): Promise<T>;
  remove(): Promise<void>;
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

/** Resolves with a failure whose outcome it knows better than its caller does. */
async function finish<Item extends { status: string }, T>(
  cloud: Cloud,
  { kind, id, outwait, present, remove }: Accepted<Item, T>,
  call: Call,
): Promise<T | Failure> {
  const item = await outwait();
  if (!item || item.status === "deleting") {
    const fix = `Check for a job that cleans up ${kind}s in this project. Stowage makes another.`;
    // A replica of Cinder's database that lags gives the same answer, so the item is still looked for.
    return new Failure("Conflict", `${kind} ${id} vanished while Cinder was making it`, { fix, outcome: "unknown" });
  }
  if (item.status !== "error") return present(item);
  const failure = failedTask(DOING[kind], await causeOf(cloud, id, call), RETRY_FAILED_CREATE_MS);
  call.warn?.(failure);
  await remove();
  return failure;
}
