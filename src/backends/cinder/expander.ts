// Cinder is told the new size, not an increment, so a request that is repeated or late does no harm.
import { Failure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import type { Call, Change, Expander, Volume, VolumeRef } from "../backend.ts";
import { waitFor } from "../shared/polling.ts";
import { causeOf, failedTask } from "./causes.ts";
import { submit } from "./changes.ts";
import type { Cloud } from "./cloud.ts";
import { isAttachedAsFile, STOP_THE_PODS } from "./in-use.ts";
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
  const isInUse = before.status === "in-use";
  const risk = isInUse && (await whyNotInUse(cloud, before, change));
  if (risk) throw notInUse(id, risk);

  const body = { "os-extend": { new_size: Math.ceil(bytes / GIB) } };
  let requestId: string | undefined;
  try {
    const request = { method: "POST", route: "/volumes/:id/action", ids: [id], body } as const;
    requestId = requestIdOf(await submit(cloud, change, (guard) => cloud.cinder.change({ ...request, guard }, change)));
  } catch (error) {
    if (isRefusal(error, 403) && error.message.includes("extend_attached_volume"))
      throw notInUse(id, "the cloud's policy volume:extend_attached_volume forbids that");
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
  if (isBroken(after)) throw noteBroken(cloud, after, cause?.words);
  const failure = failedTask(`grow volume ${id}`, cause, RETRY_FAILED_EXTEND_MS);
  if (!isInUse || !cause?.isLackOfRoom) throw failure;
  const fix = `Cinder says the same of storage that grows only detached volumes, so try with the claim's pods stopped. Otherwise: ${failure.fix}`;
  throw failure.with({ fix });
}

/**
 * A driver's failure leaves the volume in `error_extending`, in which Nova cannot detach it until an administrator has
 * reset it. So an attached volume is grown only if nothing suggests that its driver would fail.
 */
async function whyNotInUse(cloud: Cloud, volume: CinderVolume, call: Call): Promise<string | undefined> {
  const { cinder, failedInUse } = cloud;
  if ((await cinder.microversion(call)) < GROWS_IN_USE_FROM)
    return "this Cinder is too old to grow a volume that is attached";
  const pinned = "and a failure would keep it from being detached";
  const [isFile, history] = await Promise.all([
    isAttachedAsFile(cinder, volume, call),
    causeOf(cloud, volume.id, call),
  ]);
  if (isFile) return `Cinder's drivers for file shares cannot do that, ${pinned}`;
  if (history?.isFailedExtend) return `its storage has failed to grow it before, ${pinned}`;
  return failedInUse.growths.has(volume.type ?? "")
    ? `storage of type ${volume.type} has lately failed to grow an attached volume, ${pinned}`
    : undefined;
}

function notInUse(id: string, reason: string): Failure {
  return new Failure("InUse", `volume ${id} is not grown while it is attached: ${reason}`, { fix: STOP_THE_PODS });
}

function noteBroken({ failedInUse }: Cloud, volume: CinderVolume, cause: string | undefined): Failure {
  if (volume.status === "error_extending" && volume.attachedTo.length > 0)
    failedInUse.growths.set(volume.type ?? "", true);
  return broken(volume, cause);
}

/** The volume, once it is large enough or can be grown. */
function atRest(cloud: Cloud, id: string, bytes: number, call: Call): Promise<CinderVolume> {
  return waitFor(call, TIMING, async () => {
    const volume = await cloud.volumes.get(id, call);
    if (!volume) throw missingVolume(id);
    if (volume.bytes >= bytes || volume.status === "available" || volume.status === "in-use") return volume;
    if (isBroken(volume)) throw noteBroken(cloud, volume, (await causeOf(cloud, id, call))?.words);
    return stillBusy(volume);
  });
}
