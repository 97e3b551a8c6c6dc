import { snapshotsOf } from "../backends/backend-type.ts";
import type { Backend, Snapshot, Store, Volume, VolumeRef } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import { freeFrom, type DetachCheck } from "./attachment.ts";
import { withVolumeLock, type LifecycleCall } from "./locks.ts";
import { awaitReady, awaitTurn } from "./queue.ts";

/** A proof older than this is taken again, since its subject may have changed while the delete was queued. */
const PROOF_LIFETIME_MS = 500;

export interface Removal<T = Volume> extends LifecycleCall {
  /** Deletes that have failed before share a narrow lane, so that a pile of them holds up nothing else. */
  failedBefore?: boolean;
  /** Shows that it may be destroyed, or throws. `found` is absent if the back end does not show it. */
  prove(found: T | undefined): Promise<void>;
  /** A last look, with no waiting, at whether the proof still stands. */
  stillProven?(): boolean;
}

/**
 * Resolves when the volume is proven gone. With `checkHolder`, a volume that was left plugged in is first freed, if
 * the check allows.
 */
export function removeVolume(
  backend: Backend,
  ref: VolumeRef,
  removal: Removal,
  checkHolder?: DetachCheck,
): Promise<void> {
  const { volumes, attacher } = backend;
  return withVolumeLock(ref.id, removal, async () => {
    try {
      await remove(backend, volumes, ref, removal);
    } catch (error) {
      if (!attacher || !checkHolder || !(error instanceof Failure) || error.code !== "InUse") throw error;
      const [found, holders] = await Promise.all([volumes.get(ref.id, removal), attacher.holders(ref.id, removal)]);
      if (found?.name !== ref.name || !holders?.length) throw error;
      await freeFrom(attacher, ref.id, holders, removal, async (machine) => {
        await removal.prove(found);
        await checkHolder(machine);
      });
      await remove(backend, volumes, ref, removal);
    }
  });
}

/** Resolves when the snapshot is proven gone. */
export function removeSnapshot(
  backend: Backend,
  ref: VolumeRef & Pick<Snapshot, "sourceId">,
  removal: Removal<Snapshot>,
): Promise<void> {
  return withVolumeLock(ref.sourceId, removal, () => remove(backend, snapshotsOf(backend), ref, removal));
}

async function remove<T>(
  backend: Backend,
  store: Pick<Store<never, T>, "remove">,
  ref: VolumeRef,
  removal: Removal<T>,
): Promise<void> {
  const { signal, progress, warn, interrupt = signal } = removal;
  await awaitReady(backend, removal);
  const permit = backend.limiter.join(removal.failedBefore ? "retry" : "delete");
  const confirm = async (found: T | undefined): Promise<void> => {
    const provenAt = performance.now();
    await removal.prove(found);
    await awaitTurn(backend, removal, permit.take(interrupt));
    if (performance.now() - provenAt > PROOF_LIFETIME_MS || removal.stillProven?.() === false)
      await removal.prove(found);
    removal.guard?.();
  };
  try {
    await awaitTurn(backend, removal, permit.near(interrupt));
    await store.remove(ref, { signal, progress, warn, confirm, ended: permit.release });
  } finally {
    permit.release();
  }
}
