// The marks that say who owns a volume. Stored volumes depend on the mark and the name, so neither may ever change.
import type { CurrentOwner, Marked, Owner, Qualities, Snapshot } from "../backend.ts";
import { currentOwnerText, isSidecarName, parseCurrentOwner } from "../shared/marks.ts";

const OWNER_KEY = "stowage.internal/owner";
/** The id of the request's source. A copy inherits this key, and has another source. */
export const SOURCE_KEY = "stowage.internal/source";
const CURRENT_OWNER_KEY = "stowage.internal/current-owner";
/** Restoring a backup copies the original's metadata, and adds this key. */
const RESTORED_KEY = "src_backup_id";
/** Clean-up tools find a cluster's volumes by this key of cinder-csi. */
const CLUSTER_KEY = "cinder.csi.openstack.org/cluster";
export const LONGEST_METADATA = 255;
const RESTORE_DESCRIPTION = /^Restored by Stowage for ([^:\s]+):(\S+) from backup (\S+)$/;

type Metadata = Readonly<Record<string, string>>;

/** The PV's name, as with cinder-csi. */
export function nameOf({ uid }: Owner): string {
  return `pvc-${uid}`;
}

export function snapshotNameOf({ uid }: Owner): string {
  return `snapshot-${uid}`;
}

export function markOf({ tag, uid }: Owner): Metadata {
  return { [OWNER_KEY]: `${tag}:${uid}` };
}

export function isReservedKey(key: string): boolean {
  return key.startsWith("stowage.internal/") || key === RESTORED_KEY;
}

/** Cinder's database answers some characters with a 500. */
function storable(text: string): string {
  return text.slice(0, LONGEST_METADATA).replace(/[^ -~]/g, "_");
}

export function snapshotMetadataOf(owner: Owner, clusterName: string | undefined): Metadata {
  return { ...(clusterName && { [CLUSTER_KEY]: storable(clusterName) }), ...markOf(owner) };
}

/** The `csi.storage.k8s.io` keys are those that cinder-csi writes, which operators' reports may already read. */
export function metadataOf(
  { owner, namespace = "", claim = "", settings }: Qualities<{ metadata?: Metadata }> & { owner: Owner },
  sourceId: string | undefined,
  clusterName: string | undefined,
): Metadata {
  return {
    ...settings.metadata,
    ...snapshotMetadataOf(owner, clusterName),
    [SOURCE_KEY]: sourceId ?? "none",
    "csi.storage.k8s.io/pv/name": nameOf(owner),
    "csi.storage.k8s.io/pvc/namespace": storable(namespace),
    "csi.storage.k8s.io/pvc/name": storable(claim),
  };
}

/** Restoring a backup replaces a volume's metadata, but leaves its description. So that holds the mark meanwhile. */
export function restoreDescription({ tag, uid }: Owner, backupId: string): string {
  return `Restored by Stowage for ${tag}:${uid} from backup ${backupId}`;
}

/** The metadata that makes a restored volume its owner's again. */
export function restoredMetadata(metadata: Metadata, backupId: string): Metadata {
  return { ...metadata, [RESTORED_KEY]: backupId };
}

/** The mark is cleared by setting it to "none", so that one kind of request serves both purposes. */
export function currentOwnerMark(owner: CurrentOwner | undefined): Metadata {
  return { [CURRENT_OWNER_KEY]: owner ? currentOwnerText(owner) : "none" };
}

function markIn(metadata: Metadata): Owner | undefined {
  const [, tag, uid] = /^([^:]+):([^:]+)$/.exec(metadata[OWNER_KEY] ?? "") ?? [];
  return tag && uid ? { tag, uid } : undefined;
}

interface Described {
  name: string;
  description: string;
  status: string;
  /** The snapshot or the volume that it was made from. */
  sourceId?: string;
  metadata: Metadata;
}

/** The restore of a backup that Stowage has asked for, while the volume's metadata has yet to be made its own. */
export function pendingRestore(volume: Described): { owner: Owner; backupId: string } | undefined {
  const { description, status, sourceId, metadata } = volume;
  const [, tag, uid, backupId] = RESTORE_DESCRIPTION.exec(description) ?? [];
  if (!tag || !uid || !backupId || sourceId) return undefined;
  const restoredFrom = metadata[RESTORED_KEY];
  // A backup of such a volume holds its description too, and a restore of that backup can inherit it.
  if (status !== "creating" && (restoredFrom ?? backupId) !== backupId) return undefined;
  const isMarked = restoredFrom === backupId && metadata[SOURCE_KEY] === backupId;
  return isMarked ? undefined : { owner: { tag, uid }, backupId };
}

/** Backup tools clone or restore a volume with all its metadata, so the mark counts only with the right source. */
export function volumeMarks(volume: Described): Marked {
  const { name, metadata } = volume;
  const restore = pendingRestore(volume);
  if (restore) return name === nameOf(restore.owner) ? { owner: restore.owner } : { copiedMark: restore.owner };
  const mark = markIn(metadata);
  if (!mark) return {};
  const isRenamed = name !== nameOf(mark);
  const sources = [volume.sourceId, metadata[RESTORED_KEY]].filter((id) => id !== undefined);
  const [sourceId] = sources;
  const recorded = metadata[SOURCE_KEY] ?? (RESTORED_KEY in metadata ? "" : undefined);
  const hasItsSource = sources.length < 2 && [undefined, sourceId ?? "none"].includes(recorded);
  // Two restores of one snapshot have the same source, and older volumes do not record theirs. A volume that has a
  // source therefore counts as a copy unless it also has the expected name.
  if (!hasItsSource || (sourceId && isRenamed)) return { copiedMark: mark };
  const currentOwner = parseCurrentOwner(metadata[CURRENT_OWNER_KEY]);
  return { owner: mark, ...(isRenamed && { isRenamed }), ...(currentOwner && { currentOwner }) };
}

/** Backup tools copy metadata onto snapshots, so a snapshot's mark counts only together with the expected name. */
export function snapshotMarks(name: string, metadata: Metadata): Marked & Pick<Snapshot, "replacedCluster"> {
  const mark = markIn(metadata);
  if (mark) return name === snapshotNameOf(mark) ? { owner: mark } : { copiedMark: mark };
  return isSidecarName(name) && CLUSTER_KEY in metadata ? { replacedCluster: metadata[CLUSTER_KEY] } : {};
}
