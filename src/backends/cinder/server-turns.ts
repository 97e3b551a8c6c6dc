// A compute host makes one change to a server at a time, and queues the others. With the next change already queued
// there, it is never idle. With more, a request could wait there until it timed out.
import { deferred } from "../../base/async.ts";
import { KeyedMutex } from "../../base/keyed-mutex.ts";
import type { AttachmentCall } from "../backend.ts";
import { explained } from "../shared/progress.ts";
import type { Server } from "./servers.ts";

/** By server id. A server's changes end in order, so only the oldest is polled. */
const following = new KeyedMutex();

/** Sends a change while at most one other is unfinished on the server, and follows it to its end. */
export async function inServersTurn<Accepted, Ended>(
  { id, name }: Server,
  call: AttachmentCall,
  send: () => Promise<Accepted>,
  follow: () => Promise<Ended>,
): Promise<[Accepted, Ended]> {
  const [accepted, ending] = await call.exclusively(async () => {
    const reply = await send();
    const isOldest = deferred();
    const end = following.run(id, call.signal, () => (isOldest.resolve(), follow()));
    await explained(
      call,
      `Waiting for an earlier disk change of server ${name}.`,
      Promise.race([isOldest.promise, end]),
    );
    return [reply, end] as const;
  });
  return [accepted, await ending];
}
