import type { Snapshot } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Backends, Dependent } from "../../cluster/backends.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { trustedBackends } from "../../cluster/endpoints.ts";
import type { SnapshotContent, SnapshotRecord } from "../../records/snapshot.ts";

/** Looks for a snapshot whose content does not say where it is. `undefined` means that no back end has it. */
export function locateSnapshot(
  { cluster, backends }: { cluster: Cluster; backends: Backends },
  handle: string,
  task: Dependent,
): Promise<{ snapshot: Snapshot; record: SnapshotRecord } | undefined> {
  const candidates = trustedBackends(cluster).filter(({ backend }) => {
    const traits = cluster.backendTypeNamed(backend)?.snapshots;
    return traits && !(traits instanceof Failure) && traits.parseId(handle) !== undefined;
  });
  return backends.firstAnswer(candidates, task, async ({ snapshots }, backendRef) => {
    const snapshot = await snapshots?.get(handle, { signal: task.interrupt });
    if (!snapshot) return undefined;
    const { sourceId, location, name, isBackup } = snapshot;
    return { snapshot, record: { ...backendRef, sourceId, location, name, isBackup } };
  });
}

export function notShown({ driver }: SnapshotContent, handle: string): Failure {
  return new Failure("NotFound", `no back end of ${driver} shows snapshot ${excerpt(handle, 200)}`, {
    fix: "Check the snapshotHandle, and that a StorageClass names the Secret of the back end that has it.",
  });
}
