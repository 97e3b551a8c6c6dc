// How a volume shows whose it is. Stored volumes depend on the mark and the name, so neither may ever change.
import type { Owner, VolumeSpec } from "../backend.ts";

const OWNER_KEY = "stowage.internal/owner";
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

/** The keys beside the mark are those that cinder-csi writes, which people's reports already read. */
export function metadataOf({ owner, namespace, claim }: VolumeSpec): Metadata {
  // Cinder's database answers some characters with a 500.
  const storable = (text: string): string => text.slice(0, LONGEST_VALUE).replace(/[^ -~]/g, "_");
  return {
    ...markOf(owner),
    "csi.storage.k8s.io/pv/name": nameOf(owner),
    "csi.storage.k8s.io/pvc/namespace": storable(namespace),
    "csi.storage.k8s.io/pvc/name": storable(claim),
  };
}

export function ownerIn(metadata: Metadata): Owner | undefined {
  const [, tag, uid] = /^([^:]+):([^:]+)$/.exec(metadata[OWNER_KEY] ?? "") ?? [];
  return tag && uid && !(RESTORED_KEY in metadata) ? { tag, uid } : undefined;
}
