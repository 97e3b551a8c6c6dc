// Waits for a volume's status to change, and says what to do about one that does not.
import { pause } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import { onSharedTicks, Pending, QUIET_MS, waitFor } from "../shared/polling.ts";
import { missingVolume, type CinderVolume, type Volumes } from "./volumes.ts";

/** After `limitMs` the caller gives up its turn in the queue, and tries again later. */
export const TIMING = { warnAfterMs: 20_000, limitMs: 120_000 };
/** A claim or a pod waits for the end of its own change, so that is polled more often. */
const OWN_CHANGE_GAP = onSharedTicks(1 / 6);
/** A poll that comes long before a change usually ends only slows that change down. */
const FIRST_POLL_SHARE = 0.8;
const FIRST_GUESS_MS = 150;
/** It leaves time to explain a wait within a second. */
const LATEST_FIRST_POLL_MS = 600;

/** The statuses that last for as long as a volume's data is being copied. Resetting one would not stop that. */
const LONG_TASKS: Readonly<Record<string, string>> = {
  "backing-up": "Cinder backs it up",
  "restoring-backup": "Cinder restores a backup into it",
  retyping: "Cinder moves it to the storage of another type",
  maintenance: "Cinder migrates it",
  uploading: "Cinder copies it to an image",
  downloading: "Cinder copies an image into it",
};

/** Resolves with the volume once it has none of these statuses; `undefined` if it has gone. */
export async function waitWhile(
  volumes: Volumes,
  id: string,
  statuses: readonly [string, ...string[]],
  call: Call,
  serverId?: string,
): Promise<CinderVolume | undefined> {
  const started = performance.now();
  let [status] = statuses;
  const waits = volumes.waitsFor(status);
  const step = async (): Promise<CinderVolume | Pending | undefined> => {
    const volume = await volumes.again({ id, status }, call);
    if (!volume || !statuses.includes(volume.status)) return volume;
    volumes.waitsFor(status).count--;
    volumes.waitsFor((status = volume.status)).count++;
    return stillBusy(volume, serverId);
  };
  waits.count++;
  try {
    await pause(Math.min(LATEST_FIRST_POLL_MS, waits.usualMs * FIRST_POLL_SHARE), call.signal);
    const headStartMs = performance.now() - started;
    const gapMs = (polls: number, ageMs: number): number => OWN_CHANGE_GAP(polls, headStartMs + ageMs);
    const volume = await waitFor(call, { ...TIMING, quietMs: Math.max(0, QUIET_MS - headStartMs), gapMs }, step);
    // One slow change must not make the next quick one late, so the estimate falls at once and rises slowly.
    waits.usualMs = Math.min(performance.now() - started, Math.max(waits.usualMs * 1.5, FIRST_GUESS_MS));
    return volume;
  } finally {
    volumes.waitsFor(status).count--;
  }
}

/** Cinder refuses a snapshot or a clone of a volume that is in the middle of a change. */
export function awaitCopyable({ volumes }: { volumes: Volumes }, id: string, call: Call): Promise<CinderVolume> {
  return waitFor(call, TIMING, async () => {
    const volume = await volumes.get(id, call);
    if (!volume) throw missingVolume(id);
    if (isBroken(volume)) throw broken(volume);
    return ["available", "in-use"].includes(volume.status) ? volume : stillBusy(volume);
  });
}

/** `serverId` is that of the server which it is being attached to, if that is known. */
export function stillBusy(volume: CinderVolume, serverId?: string): Pending {
  const { id, status, unchangedForMs } = volume;
  const stuck = new Failure("Busy", `volume ${id} has been ${status} for more than ${TIMING.warnAfterMs / 1000} s`, {
    fix: cureFor(volume, serverId),
  });
  return new Pending(`Waiting for volume ${id}, which is ${status}.`, stuck, unchangedForMs);
}

function cureFor({ id, status, attachedTo }: CinderVolume, serverId: string | undefined): string {
  const task = LONG_TASKS[status];
  if (task) return `None is needed while ${task}, which can take hours. Stowage carries on when that has ended.`;
  if (status === "awaiting-transfer")
    return "Someone has offered it to another project. Delete that transfer request to use it here.";
  const checkHost = "If this lasts, an administrator checks the server's host with `openstack compute service list`.";
  if (status === "attaching" || status === "reserved") {
    const cure = serverId
      ? `If nova-compute was restarted there, the attach is lost. ${forgetInNova(id, serverId)}`
      : `If no server lists the volume, \`openstack volume set --state available ${id}\` frees it.`;
    return `An attach has not finished. ${checkHost} ${cure}`;
  }
  // A member could reset the status, but that would not unplug the disk, and the queued detach could then hit its next
  // user.
  if (status === "detaching") {
    return `The hypervisor has not confirmed a detach, and the guest may still be writing, so Stowage forces nothing. ${checkHost} If it is down, the detach ends when it is back. If it was restarted, or is fenced for evacuation, the detach is lost: run \`openstack volume set --state in-use ${id}\`.`;
  }
  const reset = status === "creating" || status === "deleting" ? "error" : restingStatus(attachedTo);
  return `Stowage waits. If this lasts, an administrator checks cinder-volume with \`openstack volume service list\`, and ends a task that has died with \`openstack volume set --state ${reset} ${id}\`.`;
}

/** To call an attached volume available would let a second server have it. */
function restingStatus(attachedTo: readonly string[]): string {
  return attachedTo.length > 0 ? "in-use" : "available";
}

/** Nova cannot detach a volume that it never connected, and has no request that makes it forget one. */
export function forgetInNova(volumeId: string, serverId: string): string {
  const row = `volume_id='${volumeId}' AND instance_uuid='${serverId}' AND deleted=0`;
  return `Drain that server's node and replace the server, or have an administrator run this in Nova's cell database: \`UPDATE block_device_mapping SET deleted=id WHERE ${row}\`.`;
}

/** For a volume that a failed task has left in a status from which only an administrator can move it. */
export function broken({ id, status, attachedTo }: CinderVolume, cause?: string): Failure {
  const state = status === "error_deleting" ? "error" : restingStatus(attachedTo);
  return new Failure("Refused", `volume ${id} is in status ${status}${cause ? `: ${cause}` : ""}`, {
    fix: `An administrator must repair the cause, which is in cinder-volume's log, and run \`openstack volume set --state ${state} ${id}\`. Stowage then carries on.`,
  });
}

export function isBroken({ status }: CinderVolume): boolean {
  return status.startsWith("error") || status === "null";
}
