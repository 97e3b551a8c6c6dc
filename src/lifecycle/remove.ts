import { snapshotsOf } from "../backends/backend-type.ts";
import type { Backend, RemovalRef, RemoveJob, Snapshot, SnapshotRef, SourceRef, Volume } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import { freeFrom, type DetachCheck } from "./attachment.ts";
import { withItemLock, withVolumeLock, type LifecycleCall } from "./locks.ts";
import { whenAdmitted } from "./queue.ts";

export interface Removal<T = Volume> extends LifecycleCall {
  /** Deletes that have failed before share a narrow lane, so that a pile of them holds up nothing else. */
  failedBefore?: boolean;
  /** Shows that it may be destroyed, or throws. `found` is absent if the back end does not show it. */
  prove(found: T | undefined): Promise<void>;
}

/**
 * Resolves when the volume is proven gone. With `checkHolder`, a volume that was left plugged in is first freed, if
 * the check allows.
 */
export function removeVolume(
  backend: Backend,
  ref: RemovalRef,
  removal: Removal,
  checkHolder?: DetachCheck,
): Promise<void> {
  const { volumes, attacher } = backend;
  return remove(backend, { kind: "volume", id: ref.id }, removal, async (job) => {
    try {
      await volumes.remove(ref, job);
    } catch (error) {
      if (!attacher || !checkHolder || !(error instanceof Failure) || error.code !== "InUse") throw error;
      const [found, holders] = await Promise.all([volumes.get(ref.id, removal), attacher.holders(ref.id, removal)]);
      if (!found || found.name !== (ref.name ?? found.name) || !holders?.length) throw error;
      await freeFrom(attacher, ref.id, holders, removal, async (machine) => {
        await removal.prove(found);
        await checkHolder(machine);
      });
      await volumes.remove(ref, job);
    }
  });
}

/** Resolves when the snapshot is proven gone. A restore holds the snapshot's lock, and an attach its volume's. */
export function removeSnapshot(backend: Backend, ref: SnapshotRef, removal: Removal<Snapshot>): Promise<void> {
  return remove(backend, { kind: "snapshot", id: ref.id }, removal, (job) => {
    const send = (): Promise<void> => snapshotsOf(backend).remove(ref, job);
    if (ref.sourceId === undefined || ref.isBackup) return send();
    return withVolumeLock(backend, { id: ref.sourceId }, removal, send);
  });
}

function remove<T>(
  backend: Backend,
  item: SourceRef,
  removal: Removal<T>,
  send: (job: RemoveJob<T>) => Promise<void>,
): Promise<void> {
  const { signal, progress, warn } = removal;
  const confirm = async (found: T | undefined): Promise<void> => {
    await removal.prove(found);
    removal.guard?.();
  };
  return whenAdmitted(backend, removal.failedBefore ? "retry" : "delete", removal, (ended) =>
    withItemLock(backend, item, removal, () => send({ signal, progress, warn, confirm, ended })),
  );
}
