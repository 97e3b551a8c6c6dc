// The marks that say who owns a volume. Stored volumes depend on the mark and the name, so neither may ever change.
import type { CurrentOwner, Marked, Owner, VolumeSpec } from "../backend.ts";
import { currentOwnerText, parseCurrentOwner } from "../shared/marks.ts";

const OWNER_KEY = "stowage.internal/owner";
/** The id of the request's source. A copy inherits this key, and has another source. */
export const SOURCE_KEY = "stowage.internal/source";
const CURRENT_OWNER_KEY = "stowage.internal/current-owner";
/** Restoring a backup copies the original's metadata, and adds this key. */
const RESTORED_KEY = "src_backup_id";
const LONGEST_VALUE = 255;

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

/** The `csi.storage.k8s.io` keys are those that cinder-csi writes, which operators' reports may already read. */
export function metadataOf({ owner, namespace, claim, source }: VolumeSpec): Metadata {
  // Cinder's database answers some characters with a 500.
  const storable = (text: string): string => text.slice(0, LONGEST_VALUE).replace(/[^ -~]/g, "_");
  return {
    ...markOf(owner),
    [SOURCE_KEY]: source?.id ?? "none",
    "csi.storage.k8s.io/pv/name": nameOf(owner),
    "csi.storage.k8s.io/pvc/namespace": storable(namespace),
    "csi.storage.k8s.io/pvc/name": storable(claim),
  };
}

/** The mark is cleared by setting it to "none", so that one kind of request serves both purposes. */
export function currentOwnerMark(owner: CurrentOwner | undefined): Metadata {
  return { [CURRENT_OWNER_KEY]: owner ? currentOwnerText(owner) : "none" };
}

function markIn(metadata: Metadata): Owner | undefined {
  const [, tag, uid] = /^([^:]+):([^:]+)$/.exec(metadata[OWNER_KEY] ?? "") ?? [];
  return tag && uid ? { tag, uid } : undefined;
}

/** Backup tools clone or restore a volume with all its metadata, so the mark counts only with the right source. */
export function volumeMarks(name: string, sourceId: string | undefined, metadata: Metadata): Marked {
  const mark = markIn(metadata);
  if (!mark) return {};
  const isRenamed = name !== nameOf(mark);
  const hasItsSource = [undefined, sourceId ?? "none"].includes(metadata[SOURCE_KEY]);
  // Two restores of one snapshot have the same source, and older volumes do not record theirs. A volume that has a
  // source therefore counts as a copy unless it also has the expected name.
  if (RESTORED_KEY in metadata || !hasItsSource || (sourceId && isRenamed)) return { copiedMark: mark };
  const currentOwner = parseCurrentOwner(metadata[CURRENT_OWNER_KEY]);
  return { owner: mark, ...(isRenamed && { isRenamed }), ...(currentOwner && { currentOwner }) };
}

/** Backup tools copy metadata onto snapshots, so a snapshot's mark counts only together with the expected name. */
export function snapshotMarks(name: string, metadata: Metadata): Marked {
  const mark = markIn(metadata);
  return mark && name !== snapshotNameOf(mark) ? { copiedMark: mark } : { owner: mark };
}
