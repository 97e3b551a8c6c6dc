// What a user does with snapshots and clones.
import { unique } from "./rig.ts";

const apiVersion = "snapshot.storage.k8s.io/v1";
export const driverOf = (rig) => rig.name.replace("/", ".");

export const fromSnapshot = ({ metadata: { name } }) => ({
  dataSource: { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name },
});
export const fromClaim = ({ metadata: { name } }) => ({ dataSource: { kind: "PersistentVolumeClaim", name } });

export function snapshotClass(rig, deletionPolicy = "Delete", parameters?) {
  const metadata = { name: unique("snapshots") };
  return rig.api.create({
    apiVersion,
    kind: "VolumeSnapshotClass",
    metadata,
    driver: driverOf(rig),
    deletionPolicy,
    parameters,
  });
}

export async function requestSnapshot(rig, claim, { name = unique("snapshot"), snapshots, labels } = {}) {
  snapshots ??= await (rig.snapshotClass ??= snapshotClass(rig));
  const spec = {
    volumeSnapshotClassName: snapshots.metadata.name,
    source: { persistentVolumeClaimName: claim.metadata.name },
  };
  return rig.api.create({
    apiVersion,
    kind: "VolumeSnapshot",
    metadata: { namespace: rig.tenant, name, labels },
    spec,
  });
}

export const contentOf = ({ metadata }) => ({
  kind: "VolumeSnapshotContent",
  metadata: { name: `snapcontent-${metadata.uid}` },
});

/** Resolves with the snapshot and its content, once both are ready. */
export async function whenReady(rig, requested, how) {
  const snapshot = await rig.when(requested, ({ status }) => status?.readyToUse, how);
  const content = await rig.api.get("VolumeSnapshotContent", snapshot.status.boundVolumeSnapshotContentName);
  return { snapshot, content, handle: content.status.snapshotHandle };
}

export const takeSnapshot = async (rig, claim, options) => whenReady(rig, await requestSnapshot(rig, claim, options));

/** What an administrator, or Velero, writes for a snapshot that exists already. */
export async function preProvision(rig, snapshotHandle, deletionPolicy) {
  const metadata = { namespace: rig.tenant, name: unique("imported") };
  const spec = { driver: driverOf(rig), deletionPolicy, source: { snapshotHandle }, volumeSnapshotRef: metadata };
  const content = await rig.api.create({
    apiVersion,
    kind: "VolumeSnapshotContent",
    metadata: { name: metadata.name },
    spec,
  });
  const source = { volumeSnapshotContentName: metadata.name };
  return {
    content,
    snapshot: await rig.api.create({ apiVersion, kind: "VolumeSnapshot", metadata, spec: { source } }),
  };
}
