// Whether a claim may be made from its data source. The rules are csi-provisioner's.
import type { BackendType } from "../backends/backend-type.ts";
import { Failure, invalid } from "../base/failure.ts";
import { formatQuantity } from "../base/quantity.ts";
import { excerpt } from "../base/text.ts";
import type { Cluster } from "./cluster.ts";
import { keyOf } from "../kube/objects.ts";
import { CLAIMS, SNAPSHOTS } from "../kube/resources.ts";
import { sourceKeyOf, type Claim, type ClaimRequest } from "../records/claim.ts";
import { RESTORE_SOURCE_FINALIZER } from "../records/keys.ts";
import { isManaged } from "../records/pv.ts";
import type { VolumeSnapshot } from "../records/snapshot.ts";

/** `id` is the back end's, and `pvName` that of the PV whose attachments may stand in the way. */
export type ClaimSource =
  | { kind: "volume"; id: string; claim: Claim; pvName: string }
  | { kind: "snapshot"; id: string; snapshot: VolumeSnapshot };

const ANOTHER_SOURCE = "Recreate the claim with another source.";

export function decideSource(
  cluster: Cluster,
  claim: Claim,
  request: ClaimRequest,
  type: BackendType,
): ClaimSource | Failure | undefined {
  const { dataSource } = request;
  if (!dataSource) return undefined;
  const { kind, name, namespace = claim.namespace } = dataSource;
  if (!sourceKeyOf(claim)) {
    return invalid(
      `the data source is a ${excerpt(kind, 80)}, but only a ${CLAIMS.kind} or a ${SNAPSHOTS.kind} can be copied`,
      `${ANOTHER_SOURCE} A ${SNAPSHOTS.kind} needs apiGroup: ${SNAPSHOTS.group}.`,
    );
  }
  if (type.snapshots instanceof Failure) {
    return type.snapshots.with({ message: `the data source is a ${kind}, but ${type.snapshots.message}` });
  }
  if (namespace !== claim.namespace) {
    return invalid(
      `the data source is in namespace ${excerpt(namespace, 63)}, and Stowage copies no data between namespaces`,
      "Have an administrator give this namespace a pre-provisioned VolumeSnapshot of that data, and restore from it.",
    );
  }
  const key = keyOf({ namespace, name: excerpt(name, 253) });
  return kind === CLAIMS.kind ? cloneOf(cluster, key, claim, type) : restoreOf(cluster, key, claim, type);
}

function cloneOf(cluster: Cluster, key: string, claim: Claim, type: BackendType): ClaimSource | Failure {
  const source = cluster.claims.get(key);
  const what = `source claim ${key}`;
  if (!source) return waitFor(`${what} does not exist`, "Create it, or recreate this claim with another source.");
  // A source that got our finalizer before it was deleted stays until its clones are made, so they can go on.
  if (source.deleting && !source.isCloneSource) return invalid(`${what} is being deleted`, ANOTHER_SOURCE);
  const pv = source.phase === "Bound" ? cluster.pvs.get(source.volumeName ?? "") : undefined;
  if (!pv)
    return waitFor(`${what} is not bound`, "The clone is made once it is; its own events say what it waits for.");
  if (!isManaged(pv) || !pv.details.csi || !pv.source || type.parseId(pv.source) === undefined) {
    return invalid(
      `${what} is not a ${type.name} volume of ${cluster.names.provisioner}`,
      "Recreate this claim with the source's class.",
    );
  }
  if (pv.details.claim?.uid !== source.uid) {
    return invalid(
      `PV ${pv.name} is not bound to ${what}`,
      "Run stowage explain on the source claim, which says how to bind the two again.",
    );
  }
  return checkFit(claim, type, what, pv.details) ?? { kind: "volume", id: pv.source, claim: source, pvName: pv.name };
}

function restoreOf(cluster: Cluster, key: string, claim: Claim, type: BackendType): ClaimSource | Failure {
  const unreadable = checkSnapshotApi(cluster);
  if (unreadable) return unreadable;
  const snapshot = cluster.snapshots.get(key);
  const what = `VolumeSnapshot ${key}`;
  if (!snapshot) return waitFor(`${what} does not exist`, "Create it, or recreate the claim with another source.");
  if (snapshot.deleting && !snapshot.finalizers.includes(RESTORE_SOURCE_FINALIZER)) {
    return invalid(`${what} is being deleted`, ANOTHER_SOURCE);
  }
  const content = cluster.contents.get(snapshot.contentName ?? "");
  if (!snapshot.isReady || !content?.isReady || !content.handle) {
    const fix = `The restore starts once it is. See kubectl -n ${snapshot.namespace} describe volumesnapshot ${snapshot.name}`;
    return waitFor(`${what} is not ready`, fix);
  }
  if (content.snapshot.uid !== snapshot.uid || keyOf(content.snapshot) !== key) {
    return invalid(`VolumeSnapshotContent ${content.name} is not bound to ${what}`, ANOTHER_SOURCE);
  }
  if (content.driver !== cluster.names.csiDriver || (content.record?.backend ?? type.name) !== type.name) {
    return invalid(
      `${what} is of ${content.record ? `the ${content.record.backend} back end of ` : ""}driver ${content.driver}, which this class does not use`,
      "Recreate the claim with the class of the volume that the snapshot was taken of.",
    );
  }
  if (content.deleting && content.isReleased) return invalid(`${what} is being deleted`, ANOTHER_SOURCE);
  return checkFit(claim, type, what, content) ?? { kind: "snapshot", id: content.handle, snapshot };
}

function checkSnapshotApi({ snapshotApi }: Cluster): Failure | undefined {
  if (snapshotApi.isReadable) return undefined;
  if (snapshotApi.isServed && !snapshotApi.failure) {
    return waitFor("the VolumeSnapshots have not been read", "If this lasts, check the permission to list them.");
  }
  return (
    snapshotApi.failure ??
    waitFor(
      `this cluster does not serve ${SNAPSHOTS.group}/v1`,
      "Install the snapshot CRDs and the snapshot-controller. Stowage notices them by itself.",
    )
  );
}

function checkFit(
  claim: Claim,
  type: BackendType,
  what: string,
  source: { bytes: number; volumeMode?: string },
): Failure | undefined {
  const { bytes, volumeMode = claim.request?.volumeMode } = source;
  if (volumeMode !== claim.request?.volumeMode) {
    return invalid(`${what} has volumeMode ${volumeMode}`, `Recreate the claim with volumeMode ${volumeMode}.`);
  }
  return checkSize(claim, type, what, bytes);
}

/** The source was rounded up from its own request, so the same request is large enough. */
export function checkSize(claim: Claim, { sizeUnit }: BackendType, what: string, bytes: number): Failure | undefined {
  if (Math.ceil(claim.bytes / sizeUnit) * sizeUnit >= bytes) return undefined;
  const size = formatQuantity(bytes);
  return invalid(`${what} has ${size}, and a copy cannot be smaller`, `Recreate the claim with at least ${size}.`);
}

function waitFor(cause: string, fix: string): Failure {
  return new Failure("NotFound", cause, { fix });
}
