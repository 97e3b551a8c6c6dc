// Cinder is told the new size, not an increment, so a request that is repeated or late does no harm.
import { Failure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import type { Call, Change, Expander, Volume, VolumeRef } from "../backend.ts";
import { waitFor } from "../shared/polling.ts";
import { causeOf, failedTask } from "./causes.ts";
import { submit } from "./changes.ts";
import type { Cloud } from "./cloud.ts";
import { isRefusal, requestIdOf } from "./replies.ts";
import { missingVolume, type CinderVolume } from "./volumes.ts";
import { broken, isBroken, stillBusy, TIMING, waitWhile } from "./statuses.ts";

const GROWS_IN_USE_FROM = 42;
const RETRY_FAILED_EXTEND_MS = 5_000;

export function createExpander(cloud: Cloud): Expander {
  return {
    awaitEarlier: async ({ id }, _earlier, call) => void (await waitWhile(cloud.volumes, id, ["extending"], call)),
    expand: (ref, bytes, change) => expand(cloud, ref, bytes, change),
  };
}

async function expand(cloud: Cloud, { id }: VolumeRef, bytes: number, change: Change): Promise<Volume> {
  const before = await atRest(cloud, id, bytes, change);
  if (before.bytes >= bytes) return cloud.volumes.toVolume(before, change);
  if (before.status === "in-use" && (await cloud.cinder.microversion(change)) < GROWS_IN_USE_FROM) {
    throw new Failure("InUse", `this Cinder is too old to grow volume ${id} while it is attached`, {
      fix: "Stop the pods that use the claim. It grows once the volume is detached.",
    });
  }

  const body = { "os-extend": { new_size: Math.ceil(bytes / GIB) } };
  let requestId: string | undefined;
  try {
    const request = { method: "POST", route: "/volumes/:id/action", ids: [id], body } as const;
    requestId = requestIdOf(await submit(cloud, change, (guard) => cloud.cinder.change({ ...request, guard }, change)));
  } catch (error) {
    // An earlier request may have arrived just ahead of this one.
    const now = isRefusal(error, 400) && (await atRest(cloud, id, bytes, change));
    if (!now || now.bytes < bytes) throw error;
    return cloud.volumes.toVolume(now, change);
  }

  const after = await waitWhile(cloud.volumes, id, ["extending"], change);
  if (!after) throw missingVolume(id);
  if (after.bytes >= bytes) return cloud.volumes.toVolume(after, change);
  // With no room for it, the volume goes back to its old status and size.
  const cause = await causeOf(cloud, id, change, requestId);
  throw isBroken(after) ? broken(after, cause?.words) : failedTask(`grow volume ${id}`, cause, RETRY_FAILED_EXTEND_MS);
}

/** The volume, once it is large enough or can be grown. */
function atRest(cloud: Cloud, id: string, bytes: number, call: Call): Promise<CinderVolume> {
  return waitFor(call, TIMING, async () => {
    const volume = await cloud.volumes.get(id, call);
    if (!volume) throw missingVolume(id);
    if (volume.bytes >= bytes || volume.status === "available" || volume.status === "in-use") return volume;
    if (isBroken(volume)) throw broken(volume, (await causeOf(cloud, id, call))?.words);
    return stillBusy(volume);
  });
}
