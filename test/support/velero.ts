// What Velero does to VolumeSnapshots and their contents, in its own order. It follows Velero's source at d30d389b5.
import { randomUUID } from "node:crypto";
import { unique } from "./rig.ts";
import { fromSnapshot, requestSnapshot, whenReady } from "./snapshots.ts";

const apiVersion = "snapshot.storage.k8s.io/v1";
const [BACKUP, RESTORE] = ["velero.io/backup-name", "velero.io/restore-name"];
const FINALIZER = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
const RETAIN = { spec: { deletionPolicy: "Retain" } };

/** Resolves with the content as the backup has saved it. Neither object stays in the cluster. */
export async function backUp(rig, claim, { how, ...options } = {}) {
  const labels = { [BACKUP]: unique("nightly") };
  const { snapshot, content } = await whenReady(rig, await requestSnapshot(rig, claim, { ...options, labels }), how);
  const saved = await rig.patch(content, { metadata: { labels } });
  await rig.patch(content, RETAIN);
  for (const object of [content, snapshot]) await rig.delete(object);
  await rig.gone(content, how);
  return saved;
}

/** The saved content of a backup that another driver or another cluster has made. */
export const savedContent = (driver, snapshotHandle) => ({
  metadata: { uid: randomUUID(), labels: { [BACKUP]: unique("nightly") }, finalizers: [FINALIZER] },
  spec: { driver },
  status: { snapshotHandle },
});

function contentFor(
  rig,
  { spec: { driver }, status: { snapshotHandle } },
  metadata,
  deletionPolicy,
  volumeSnapshotRef,
) {
  const spec = { driver, deletionPolicy, source: { snapshotHandle }, volumeSnapshotRef };
  return rig.api.create({ apiVersion, kind: "VolumeSnapshotContent", metadata, spec });
}

/** Makes a content, its VolumeSnapshot, and a claim from that. */
async function expose(rig, saved, metadata, deletionPolicy) {
  const reference = { namespace: rig.tenant, name: metadata.name };
  const spec = { source: { volumeSnapshotContentName: metadata.name } };
  const snapshot = await rig.api.create({
    apiVersion,
    kind: "VolumeSnapshot",
    metadata: { ...reference, labels: metadata.labels },
    spec,
  });
  const content = await contentFor(rig, saved, metadata, deletionPolicy, reference);
  return { snapshot, content, claim: await rig.claim(fromSnapshot(snapshot)) };
}

/** The VolumeSnapshot and its content stay after a restore. */
export function restoreFrom(rig, saved) {
  const { annotations, labels } = saved.metadata;
  return expose(
    rig,
    saved,
    { name: unique("restored"), annotations, labels: { ...labels, [RESTORE]: unique("restore") } },
    "Retain",
  );
}

/** Resolves with the temporary content, once that has been deleted. */
export async function expire(rig, saved) {
  const { uid, annotations, labels, finalizers } = saved.metadata;
  const reference = { namespace: `ns-${uid}`, name: `name-${uid}` };
  const content = await contentFor(
    rig,
    saved,
    { name: `vsc-${randomUUID()}`, annotations, labels, finalizers },
    "Delete",
    reference,
  );
  await rig.delete(content);
  return content;
}

/** The data mover passes the snapshot to a content of its own, and copies the files of a claim that it restores. */
export async function moveData(rig, claim) {
  const labels = { [BACKUP]: unique("moved") };
  const original = await whenReady(rig, await requestSnapshot(rig, claim, { labels }));
  const { annotations } = original.content.metadata;
  const exposed = await expose(rig, original.content, { name: unique("upload"), annotations }, "Delete");
  await rig.patch(original.content, RETAIN);
  for (const object of [original.snapshot, original.content]) {
    await rig.delete(object);
    await rig.gone(object);
  }
  const pv = await rig.bound(exposed.claim);
  for (const object of [exposed.claim, exposed.snapshot]) await rig.delete(object);
  for (const object of [pv, exposed.content]) await rig.gone(object);
}
