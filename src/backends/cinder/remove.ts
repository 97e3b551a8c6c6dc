import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Call, RemovalRef, RemoveJob } from "../backend.ts";
import { HELD_RETRY_MS, stillAttached } from "../shared/disks.ts";
import { requireName } from "../shared/guards.ts";
import { rethrowAsDelivered, waitFor, type Pending } from "../shared/polling.ts";
import type { Cloud } from "./cloud.ts";
import { clearLeftovers, describeHolders, readHolds } from "./holds.ts";
import { nameOf } from "./identity.ts";
import { listAll } from "./lists.ts";
import { isRefusal } from "./replies.ts";
import type { CinderVolume } from "./volumes.ts";
import { broken, stillBusy, TIMING, waitWhile } from "./statuses.ts";

const DELETABLE = ["available", "error", "error_extending", "error_restoring", "error_managing"];

const Snapshot = z.object({ id: z.string(), name: z.nullish(z.string()), volume_id: z.string() });

export async function removeVolume(cloud: Cloud, ref: RemovalRef, job: RemoveJob): Promise<void> {
  const volume = await waitFor(job, TIMING, () => lookBeforeDelete(cloud, ref, job));
  if (!volume) return requireSameProject(cloud, "volume", ref, job);
  const guard = async (): Promise<void> => job.confirm(await cloud.volumes.toVolume(volume, job));
  try {
    await sendDelete(cloud, ref.id, job, guard);
  } catch (error) {
    if (!isRefusal(error, 400)) throw error;
    // Cinder's refusal lists every possible reason, so the real one has to be found by reading.
    await requireNoSnapshots(cloud, volume, job);
    if (await waitFor(job, TIMING, () => lookBeforeDelete(cloud, ref, job))) throw error;
    return;
  }
  job.ended?.();
  await awaitGone(cloud, ref.id, job);
}

/** For a volume that never became usable. */
export async function deleteAndWait(cloud: Cloud, id: string, call: Call): Promise<void> {
  await sendDelete(cloud, id, call);
  await awaitGone(cloud, id, call);
}

/** Cinder itself refuses, in one step, a volume that is attached or has snapshots. `cascade` and `force` would not. */
async function sendDelete(cloud: Cloud, id: string, call: Call, guard?: () => Promise<void>): Promise<void> {
  await cloud.cinder.delete({ route: "/volumes/:id", ids: [id], guard }, call);
}

async function awaitGone(cloud: Cloud, id: string, call: Call): Promise<void> {
  const left = await waitWhile(cloud.volumes, id, ["deleting"], call).catch((error) => rethrowAsDelivered(error, call));
  if (!left) return;
  if (left.status === "error_deleting") throw broken(left);
  throw new Failure("Busy", `Cinder's storage declined to delete volume ${id}, which is ${left.status} again`, {
    fix: "Something there depends on it, such as a clone. An administrator finds what in cinder-volume's log.",
    retryAfterMs: HELD_RETRY_MS,
  });
}

/** Returns the volume if it can be deleted now, and `undefined` if Cinder does not show it. */
async function lookBeforeDelete(
  cloud: Cloud,
  ref: RemovalRef,
  call: RemoveJob,
): Promise<CinderVolume | Pending | undefined> {
  const volume = await cloud.volumes.get(ref.id, call);
  if (!volume) return undefined;
  requireSameVolume(volume, ref);
  if (volume.status === "error_deleting") throw broken(volume);
  if (volume.status === "deleting" || volume.status === "creating") return stillBusy(volume);

  const { holders, leftovers } = await readHolds(cloud, volume, call);
  if (holders.length > 0) {
    const fix = `Once nothing there needs it, detach it: \`${holders[0]?.detachCommand}\`.`;
    throw stillAttached(`volume ${volume.id}`, describeHolders(holders), fix);
  }
  // The attachment records may be another cluster's, so they are deleted only once the volume's delete is confirmed.
  const guard = async (): Promise<void> => call.confirm(await cloud.volumes.toVolume(volume, call));
  if (leftovers.length > 0) return clearLeftovers(cloud, volume, leftovers, call, guard);
  return DELETABLE.includes(volume.status) ? volume : stillBusy(volume);
}

/** People rename volumes in the dashboard, so a volume whose mark gives the recorded name is accepted too. */
function requireSameVolume({ id, name, marks }: CinderVolume, ref: RemovalRef): void {
  const mark = marks.owner ?? marks.copiedMark;
  if (mark && nameOf(mark) === ref.name) return;
  const fix =
    "If it is the same volume and may go, give it its old name with `openstack volume set --name`. Otherwise set the PV's reclaim policy to Retain.";
  requireName({ id, name }, ref, fix);
}

/** `what` is "volume", "snapshot" or "backup". */
export async function requireSameProject(
  cloud: Cloud,
  what: string,
  { id, location }: RemovalRef,
  call: Call,
): Promise<void> {
  const here = await cloud.cinder.location(call);
  if (here === location) return;
  throw new Failure(
    "NotFound",
    `${what} ${id} was in region and project ${location}, but the Secret leads to ${here}`,
    {
      fix: "Cinder hides what other projects have, so nothing shows that it is gone. Point the Secret at that project again.",
    },
  );
}

async function requireNoSnapshots({ cinder }: Cloud, { id }: CinderVolume, call: Call): Promise<void> {
  const listed = await listAll(cinder, { route: "/snapshots", query: { volume_id: id } }, "snapshots", Snapshot, call);
  const snapshots = listed.filter((snapshot) => snapshot.volume_id === id);
  if (snapshots.length === 0) return;
  const names = excerpt(snapshots.map((one) => (one.name ? `${one.name} (${one.id})` : one.id)).join(", "));
  throw new Failure("InUse", `volume ${id} is not deleted, because it has snapshots: ${names}`, {
    fix: "Delete them with `openstack volume snapshot delete` once they are not needed. The delete then goes ahead.",
    retryAfterMs: HELD_RETRY_MS,
  });
}
