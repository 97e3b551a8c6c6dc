// A request that was not refused is no proof that it was met, so every volume is read back before it is handed out.
import type { Affinity, Backend, Call, Qualities, Volume, VolumeSpec } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import { withVolumeLock, type LifecycleCall } from "./locks.ts";
import { removeVolume, type Removal } from "./remove.ts";

/** The next try may well end in the same way, and each one makes and removes a volume. */
const RETRY_MISFIT_MS = 60_000;

export interface Request extends Pick<VolumeSpec, "checkPlace"> {
  /** Absent if the class that asked for the volume can no longer be read. */
  qualities?: Qualities;
}

/** How the volume is not what or where its request says, if so. `reach` has the nodes that can use it. */
export async function findMisfit(
  backend: Backend,
  volume: Volume,
  { qualities, checkPlace, reach }: Request & { reach?: Affinity },
  call: Call,
): Promise<Failure | undefined> {
  const difference = qualities && (await backend.describeMisfit?.(volume, qualities, call));
  if (!difference) return reach && checkPlace?.(`volume ${volume.id}`, reach);
  return new Failure("Conflict", difference, {
    fix: "Ask for what the volume has, or have the back end's administrator find out why it differs.",
  });
}

/** Gives a clone or a restore the qualities of its own request. */
export async function finishCopy(
  backend: Backend,
  copy: Volume,
  { qualities }: Request,
  call: LifecycleCall,
): Promise<void> {
  const { finishCopy: finish } = backend;
  if (!finish || !qualities) return;
  await withVolumeLock(backend, { id: copy.id }, call, () => {
    call.guard?.();
    return finish(copy, qualities, call);
  });
}

/**
 * Removes a volume that does not fit, and resolves with what to tell the user. Only the call that has made the volume
 * may do this, since only that call knows that nobody has been given it.
 */
export async function discard(backend: Backend, volume: Volume, misfit: Failure, removal: Removal): Promise<Failure> {
  removal.warn?.(misfit);
  await removeVolume(backend, volume, removal);
  const message = `${misfit.message}. That new volume has been removed`;
  return misfit.with({ message, outcome: "known", retryAfterMs: RETRY_MISFIT_MS });
}
