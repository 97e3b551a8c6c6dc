// Deadlines on our own clock, for a server that has no way to refuse a late request. `product` names it in messages.
import { pause } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Attempt, Call, Change, FindCall } from "../backend.ts";

/** How long a request that has been sent may take to show at the server. */
const TRANSIT_MS = 3_000;

/** A change was not sent, because its deadline had passed. It is safe to repeat with a new one. */
export class DeadlineMissed extends Failure {
  constructor(product: string) {
    super("Timeout", `the request's deadline passed before ${product} was ready for it`, {
      fix: `Nothing was changed, and Stowage tries again. If this lasts, check the load on ${product}, and that neither its clock nor Stowage's is jumping.`,
    });
  }
}

/** The guard of a request that must not be sent after the change's deadline. */
export function inTime({ deadline }: Change, product: string): () => void {
  return () => {
    if (Date.now() > deadline) throw new DeadlineMissed(product);
  };
}

function hasPassed({ deadline }: Attempt): boolean {
  return Date.now() >= deadline + TRANSIT_MS;
}

/** Waits until a request that was sent by the deadline can be expected to show. */
export async function awaitDeadline(earlier: Attempt, product: string, call: Call): Promise<void> {
  if (hasPassed(earlier)) return;
  call.progress?.(`Waiting until an earlier request to ${product} can no longer arrive.`);
  while (!hasPassed(earlier)) await pause(earlier.deadline + TRANSIT_MS - Date.now(), call.signal);
}

/**
 * Implements `Store.find`. `search` must wait for any create that it sees running. It is called once now and, if it
 * finds nothing, once more after the earlier attempt's deadline.
 */
export async function searchPastDeadline<T>(call: FindCall, product: string, search: () => Promise<T[]>): Promise<T[]> {
  const { earlier } = call;
  const isFinal = !earlier || hasPassed(earlier);
  const found = await search();
  if (isFinal || found.length > 0) return found;
  await awaitDeadline(earlier, product, call);
  return search();
}
