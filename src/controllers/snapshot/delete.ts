import type { Snapshot } from "../../backends/backend.ts";
import { putEntry } from "../../kube/config-maps.ts";
import { tolerate } from "../../kube/errors.ts";
import { CONFIG_MAPS, SNAPSHOT_CONTENTS } from "../../kube/resources.ts";
import type { Task } from "../../kube/work-queue.ts";
import { removeSnapshot } from "../../lifecycle/remove.ts";
import { keptSnapshotText, placeOfKept } from "../../records/kept-snapshots.ts";
import { CONTENT_FINALIZER, KEYS } from "../../records/keys.ts";
import { ownerUid, withoutFinalizer, type SnapshotContent, type SnapshotRecord } from "../../records/snapshot.ts";
import { lifecycleCall, type Context } from "../controller.ts";
import { about, staleRun } from "../events.ts";
import { Waits } from "../waits.ts";
import { decideContent, retainCommand } from "./decide.ts";
import { locateSnapshot, notShown } from "./locate.ts";
import { checkSnapshotOwnership } from "./ownership.ts";
import { subjectsOfContent } from "./subjects.ts";

const DELETING = { progress: "SnapshotDeleting", failure: "SnapshotDeleteFailed" } as const;

/** Destroys a content's snapshot, and then removes the content's finalizer. */
export async function deleteSnapshot(
  context: Context,
  started: SnapshotContent,
  handle: string,
  task: Task,
): Promise<void> {
  const { backends, cluster, report, leaderGuard, ownerTag } = context;
  const { contents } = cluster;
  let content = started;
  const prove = async (found: Snapshot | undefined): Promise<void> => {
    const unproven = found && checkSnapshotOwnership(cluster, content, found);
    if (unproven) throw unproven;
    // The write succeeds only if the content is still the one that was judged. Once the watch has delivered it,
    // the cache holds every other content that could refer to this snapshot.
    content = await contents.edit(content, { annotations: { [KEYS.deleting]: new Date().toISOString() } }, leaderGuard);
    await contents.caughtUpWith(content, task.interrupt);
    const latest = contents.get(content.key);
    if (latest?.resourceVersion !== content.resourceVersion || decideContent(cluster, latest).do !== "delete")
      throw staleRun();
  };
  const doing = `delete snapshot ${handle}`;
  await report.step("delete-snapshot", doing, async () => {
    const record = content.record ?? (await locateForDelete(context, content, handle, task));
    const backend = await backends.open(record, task);
    const waits = new Waits(report, task, () => subjectsOfContent(cluster, content), DELETING, doing);
    const removal = { ...lifecycleCall(context, task, waits), failedBefore: task.failures > 0, prove };
    const owner = content.volumeHandle ? { tag: ownerTag, uid: ownerUid(content) } : undefined;
    await removeSnapshot(backend, { ...record, id: handle, owner }, removal);
  });
  if (!content.volumeHandle) await noteKept(context, handle, undefined);
  const latest = contents.get(content.key) ?? content;
  await contents.edit(latest, withoutFinalizer(latest, CONTENT_FINALIZER), leaderGuard).catch(tolerate(404));
}

/** Lets a content go without its snapshot. */
export async function releaseContent(
  context: Context,
  content: SnapshotContent,
  keeper: SnapshotContent | undefined,
): Promise<void> {
  const { cluster, report, leaderGuard } = context;
  const { handle, record, velero } = content;
  // With Velero's data mover, a second content takes the snapshot over, and deletes it once its data is copied.
  if (handle && record && velero.backup && content.volumeHandle && cluster.contentsWithHandle(handle).length === 1)
    await noteKept(context, handle, keptSnapshotText({ handle, endpoint: record.endpoint, backup: velero.backup }));
  await cluster.contents.edit(content, withoutFinalizer(content, CONTENT_FINALIZER), leaderGuard);
  if (!keeper || keeper.policy === "Delete") return;
  const message = `Snapshot ${handle} is not deleted, because VolumeSnapshotContent ${keeper.name} has it too, with policy ${keeper.policy}. To destroy it, give that content policy Delete and delete it.`;
  for (const one of [content, keeper]) report.tell(about(SNAPSHOT_CONTENTS, one), "SnapshotKept", message);
}

function noteKept({ client, cluster, leaderGuard }: Context, handle: string, text: string | undefined): Promise<void> {
  const { name, key } = placeOfKept(cluster.names, handle);
  return putEntry(client, { resource: CONFIG_MAPS, namespace: cluster.namespace, name }, key, text, leaderGuard);
}

/** "Not found" proves nothing without a location. If no back end shows the snapshot, its volume's PV may give one. */
async function locateForDelete(
  context: Context,
  content: SnapshotContent,
  handle: string,
  task: Task,
): Promise<SnapshotRecord> {
  const { cluster } = context;
  const found = await locateSnapshot(context, handle, task);
  if (found) return found.record;
  const sourceId = cluster.sourceIdOf(content) ?? "";
  const record = cluster.pvsReferringTo([sourceId]).find(({ details }) => details?.record)?.details?.record;
  if (record) return { backend: record.backend, endpoint: record.endpoint, location: record.location, sourceId };
  const failure = notShown(content, handle);
  throw failure.with({ fix: `${failure.fix} If the snapshot is gone, let the content go: ${retainCommand(content)}` });
}
