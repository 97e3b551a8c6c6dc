// Every key that Stowage stores. Later releases must go on reading all of them.
import type { Names } from "../config/names.ts";

/** The format of PVs, and of the JSON in annotations. */
export const FORMAT = 1;

export const OWN_PREFIX = "stowage.internal/";
const own = (name: string): string => OWN_PREFIX + name;

export const KEYS = {
  format: own("format"),
  backend: own("backend"),
  endpoint: own("endpoint"),
  volumeId: own("volume-id"),
  volumeName: own("volume-name"),
  volumeAliases: own("volume-aliases"),
  location: own("location"),
  address: own("address"),
  ownerTag: own("owner-tag"),
  boundUid: own("bound-uid"),
  acceptedBy: own("accepted-by"),
  acceptedTags: own("accepted-tags"),
  deleting: own("deleting"),
  expansion: own("expansion"),
  modification: own("modification"),
  emptyFor: own("empty-for"),
  servers: own("servers"),
  attachment: own("attachment"),
  leftAttached: own("left-attached"),
  snapshot: own("snapshot"),
  lastFailure: own("last-failure"),
  classSeen: own("class-seen"),
  grownTo: own("grown-to"),
  nameHash: own("name-hash"),
  provisioner: own("provisioner"),
  since: own("since"),
  revoked: own("revoked"),
  csiDriver: own("csi-driver"),
  migration: own("migration"),
  migratedFrom: own("migrated-from"),
  restorePolicy: own("restore-policy"),
  reboundTo: own("rebound-to"),
  keepDeletedFor: own("keep-deleted-for"),
  keepTerms: own("keep-terms"),
  kept: own("kept"),
  move: own("move"),
  replicas: own("replicas"),
} as const;

export const VOLUME_FINALIZER = own("volume");
export const ATTACHMENT_FINALIZER = own("attachment");
export const MOVE_FINALIZER = own("move");

/** The sidecars' finalizers. Stowage uses the same, and so lifts those that a replaced driver has left. */
export const CLONE_SOURCE_FINALIZER = "provisioner.storage.kubernetes.io/cloning-protection";
export const RESTORE_SOURCE_FINALIZER = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";
export const CONTENT_FINALIZER = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
export const GROUP_CONTENT_FINALIZER =
  "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection";

/** A claim's finalizer and annotation. Each name has its own, since a class can pass from one name to another. */
export function intentKey({ hash }: Names): string {
  return own(`intent-${hash}`);
}

export const KUBERNETES_KEYS = {
  provisionedBy: "pv.kubernetes.io/provisioned-by",
  migratedTo: "pv.kubernetes.io/migrated-to",
  provisioner: "volume.kubernetes.io/storage-provisioner",
  betaProvisioner: "volume.beta.kubernetes.io/storage-provisioner",
  betaClass: "volume.beta.kubernetes.io/storage-class",
  betaMountOptions: "volume.beta.kubernetes.io/mount-options",
  selectedNode: "volume.kubernetes.io/selected-node",
  beingCreated: "snapshot.storage.kubernetes.io/volumesnapshot-being-created",
  beingDeleted: "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted",
  groupBeingCreated: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-created",
  groupHandle: "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle",
  allowModeChange: "snapshot.storage.kubernetes.io/allow-volume-mode-change",
  nodeId: "csi.alpha.kubernetes.io/node-id",
  gid: "pv.beta.kubernetes.io/gid",
} as const;

/** Velero puts the first on what it backs up, and both on what it restores. */
export const VELERO_LABELS = { backup: "velero.io/backup-name", restore: "velero.io/restore-name" } as const;
