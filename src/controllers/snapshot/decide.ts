import { Failure, invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { usersOf } from "../../cluster/users.ts";
import { keyOf } from "../../kube/objects.ts";
import { CONTENT_FINALIZER, KUBERNETES_KEYS } from "../../records/keys.ts";
import { isManaged, type ManagedPV } from "../../records/pv.ts";
import { canonicalId } from "../../records/references.ts";
import type { SnapshotContent, SnapshotRecord } from "../../records/snapshot.ts";

export type ContentStep =
  | { do: "nothing"; why: string }
  | { do: "refuse"; failure: Failure }
  | { do: "create"; pv: ManagedPV; wasTaken: boolean }
  | { do: "settle"; record: SnapshotRecord }
  | { do: "clear-attempt" }
  /** The content has a handle that Stowage did not give it, so the back ends are asked for that snapshot. */
  | { do: "look-up"; handle: string }
  | { do: "delete"; handle: string }
  /** Let the content go, and leave its snapshot as it is. `keeper` is the other content that overrules policy Delete. */
  | { do: "release"; keeper?: SnapshotContent };

/** `provenAbsent` says that the attempt on record is known to have made no snapshot. */
export function decideContent(cluster: Cluster, content: SnapshotContent, provenAbsent = false): ContentStep {
  const { handle, attempt, record } = content;
  if (content.driver !== cluster.names.csiDriver) return { do: "nothing", why: `its driver is ${content.driver}` };
  if (attempt && handle) return { do: "clear-attempt" };
  if (attempt && record && !provenAbsent) return { do: "settle", record };
  // A replaced driver's content is ready, but does not say where its snapshot is, which a later delete has to know.
  if (handle && !content.deleting)
    return content.isReady && record ? { do: "nothing", why: "it is ready" } : { do: "look-up", handle };
  const next = content.deleting ? decideDeletion(cluster, content) : decideCreation(cluster, content);
  return attempt && next.do !== "create" ? { do: "clear-attempt" } : next;
}

function decideCreation(cluster: Cluster, content: SnapshotContent): ContentStep {
  if (content.isGroupMember) return { do: "nothing", why: "it is a member of a group snapshot" };
  const snapshot = cluster.snapshots.get(keyOf(content.snapshot));
  // A content that was copied from a backup has lost its status. Today's data must not pass for that snapshot.
  if (!snapshot || snapshot.uid !== content.snapshot.uid)
    return { do: "nothing", why: "its VolumeSnapshot does not exist" };
  if (snapshot.deleting) return { do: "nothing", why: "its VolumeSnapshot is being deleted" };
  const claim = cluster.claims.get(keyOf({ namespace: snapshot.namespace, name: snapshot.claimName ?? "" }));
  const pv = cluster.pvs.get(claim?.volumeName ?? "");
  const id = canonicalId(cluster.backendTypes, content.volumeHandle ?? "");
  if (!isManaged(pv) || !pv.details.csi || !pv.references.includes(id) || pv.details.claim?.uid !== claim?.uid) {
    const failure = invalid(
      `volume ${excerpt(id, 200)} is not one that ${content.driver} serves to claim ${snapshot.claimName}`,
      "Recreate the VolumeSnapshot with a VolumeSnapshotClass whose driver is that of the claim's PV.",
    );
    return { do: "refuse", failure };
  }
  const type = cluster.backendTypeNamed(pv.details.record?.backend ?? pv.details.legacy?.backend ?? "");
  return type?.snapshots instanceof Failure
    ? { do: "refuse", failure: type.snapshots }
    : { do: "create", pv, wasTaken: snapshot.wasTaken };
}

function decideDeletion(cluster: Cluster, content: SnapshotContent): ContentStep {
  const { name, handle, snapshot } = content;
  if (!content.finalizers.includes(CONTENT_FINALIZER)) return { do: "nothing", why: "it is being removed" };
  if (isBound(content)) {
    if (content.velero.backup && content.policy === "Retain")
      return { do: "nothing", why: "it goes with its VolumeSnapshot, which Velero deletes next" };
    const exists = cluster.snapshots.get(keyOf(snapshot))?.uid === snapshot.uid;
    const fix = exists
      ? `Delete that too: kubectl -n ${snapshot.namespace} delete volumesnapshot ${snapshot.name}`
      : `If that is gone for good: kubectl annotate volumesnapshotcontent ${name} ${KUBERNETES_KEYS.beingDeleted}=yes`;
    return inUse(`the content is bound to VolumeSnapshot ${keyOf(snapshot)}, so it stays`, fix);
  }
  if (!handle || content.policy !== "Delete" || content.isGroupMember) return { do: "release" };
  const { contents, copies, pvs, attachments } = usersOf(cluster, { references: [handle] });
  // Of two contents that are both being removed, the one whose name sorts first stays and deletes the snapshot.
  const outlasts = (other: SnapshotContent): boolean =>
    !other.deleting ||
    other.policy !== "Delete" ||
    other.isGroupMember ||
    isBound(other) ||
    (other.name < name && other.finalizers.includes(CONTENT_FINALIZER));
  const keeper = contents.find((other) => other.name !== name && outlasts(other) && !expiresWith(other, content));
  if (keeper) return { do: "release", keeper };
  const [[copy], [pv], [attachment]] = [copies, pvs, attachments];
  if (copy) {
    return inUse(
      `snapshot ${handle} is being restored to claim ${copy.key}`,
      "It goes once that claim is bound or deleted.",
    );
  }
  const user = pv ? `PV ${pv.name}` : attachment && `VolumeAttachment ${attachment.name}`;
  if (!user) return { do: "delete", handle };
  return inUse(
    `${user} uses snapshot ${handle} as its volume, so the snapshot is not deleted`,
    `It is deleted once that is gone. To keep it for good: ${retainCommand(content)}`,
  );
}

/**
 * Velero leaves a content with policy Retain behind each restore, so that only the backup's own expiry deletes the
 * snapshot. `expiring` is the content that it makes for that.
 */
function expiresWith({ velero, policy }: SnapshotContent, expiring: SnapshotContent): boolean {
  const isExpiry = expiring.velero.backup !== undefined && expiring.velero.restore === undefined;
  return isExpiry && policy === "Retain" && velero.restore !== undefined && velero.backup === expiring.velero.backup;
}

/** Its VolumeSnapshot still shows as ready, even if someone has deleted the content. */
function isBound({ snapshot, isReleased }: SnapshotContent): boolean {
  return snapshot.uid !== undefined && !isReleased;
}

export function retainCommand({ name }: SnapshotContent): string {
  return `kubectl patch volumesnapshotcontent ${name} --type=merge -p '{"spec":{"deletionPolicy":"Retain"}}'`;
}

function inUse(cause: string, fix: string): ContentStep {
  return { do: "refuse", failure: new Failure("InUse", cause, { fix }) };
}
