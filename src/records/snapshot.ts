// VolumeSnapshots, and the VolumeSnapshotContents on which Stowage does csi-snapshotter's work.
import * as z from "zod/mini";
import type { Attempt, Snapshot } from "../backends/backend.ts";
import { secondTaken } from "../backends/shared/times.ts";
import { parseJson } from "../base/json.ts";
import { clean } from "../base/text.ts";
import { identityOf, timeOf, type Edit, type Stored, type Wire } from "../kube/objects.ts";
import { CONTENT_FINALIZER, FORMAT, KEYS, KUBERNETES_KEYS, VELERO_LABELS } from "./keys.ts";
import type { ClaimRef } from "./pv.ts";

interface Status {
  readyToUse?: boolean;
  error?: { message?: string };
}

export interface RawSnapshot {
  spec?: { source?: { persistentVolumeClaimName?: string; volumeSnapshotContentName?: string } };
  status?: Status & { boundVolumeSnapshotContentName?: string; creationTime?: string };
}

export interface RawContent {
  spec?: {
    driver?: string;
    deletionPolicy?: string;
    source?: { volumeHandle?: string; snapshotHandle?: string };
    sourceVolumeMode?: string;
    volumeSnapshotClassName?: string;
    volumeSnapshotRef?: ClaimRef;
  };
  status?: Status & { snapshotHandle?: string; restoreSize?: number; volumeGroupSnapshotHandle?: string };
}

export interface RawSnapshotClass {
  driver?: string;
  parameters?: Record<string, string>;
}

export interface VolumeSnapshot extends Stored {
  namespace: string;
  deleting: boolean;
  finalizers: readonly string[];
  createdAt: number;
  claimName?: string;
  contentName?: string;
  isReady: boolean;
  /** The snapshot has been taken. This outlasts the content. */
  wasTaken: boolean;
  error?: string;
}

/** Where the snapshot is, written before it is asked for. Only an administrator can edit a content. */
const SnapshotRecord = z.object({
  format: z.literal(FORMAT),
  backend: z.string(),
  endpoint: z.string(),
  sourceId: z.string(),
  location: z.string(),
  /** What the back end called a snapshot that was not taken for this content. */
  name: z.optional(z.string()),
  /** The file system type that the source's PV had. That PV may be gone by the time of a restore. */
  fsType: z.optional(z.string()),
  isBackup: z.optional(z.boolean()),
  /** Of the latest create, which is in doubt while the content is marked as being created. */
  deadline: z.optional(z.number()),
  token: z.optional(z.string()),
});
export type SnapshotRecord = Omit<z.infer<typeof SnapshotRecord>, "format">;

export interface SnapshotContent extends Stored {
  driver: string;
  deleting: boolean;
  /** The snapshot-controller says that its VolumeSnapshot is going. */
  isReleased: boolean;
  finalizers: readonly string[];
  policy: string;
  className?: string;
  /** The Velero backup that it belongs to, and the restore that has made this object, if any. */
  velero: { backup?: string; restore?: string };
  snapshot: ClaimRef;
  /** The volume that it is to be taken of. Absent for a pre-provisioned content. */
  volumeHandle?: string;
  handle?: string;
  /** Its snapshot is made and destroyed only with the rest of a VolumeGroupSnapshot. */
  isGroupMember: boolean;
  isReady: boolean;
  bytes: number;
  /** Absent if it is unknown, or may be changed. */
  volumeMode?: string;
  record?: SnapshotRecord;
  /** A create that may have made a snapshot which the status does not show. */
  attempt?: Attempt;
  acceptedBy?: string;
  error?: string;
}

export function readSnapshot(raw: Wire<RawSnapshot>): VolumeSnapshot {
  const { metadata, spec, status } = raw;
  return {
    ...identityOf(raw),
    namespace: metadata.namespace ?? "",
    deleting: metadata.deletionTimestamp !== undefined,
    finalizers: metadata.finalizers ?? [],
    createdAt: timeOf(metadata.creationTimestamp),
    claimName: spec?.source?.persistentVolumeClaimName,
    contentName: status?.boundVolumeSnapshotContentName,
    isReady: status?.readyToUse ?? false,
    wasTaken: Boolean(status?.creationTime),
    error: status?.error?.message,
  };
}

export function readContent(raw: Wire<RawContent>): SnapshotContent {
  const { metadata, spec = {}, status = {} } = raw;
  const annotations = metadata.annotations ?? {};
  const record = parseJson(SnapshotRecord, annotations[KEYS.snapshot]);
  // Ids of snapshots are in hex.
  const spelled = (text: string | undefined): string | undefined => clean(text ?? "").toLowerCase() || undefined;
  const isInDoubt = KUBERNETES_KEYS.beingCreated in annotations;
  return {
    ...identityOf(raw),
    driver: spec.driver ?? "",
    deleting: metadata.deletionTimestamp !== undefined,
    isReleased: KUBERNETES_KEYS.beingDeleted in annotations,
    finalizers: metadata.finalizers ?? [],
    policy: spec.deletionPolicy ?? "Retain",
    className: spec.volumeSnapshotClassName,
    velero: { backup: metadata.labels?.[VELERO_LABELS.backup], restore: metadata.labels?.[VELERO_LABELS.restore] },
    snapshot: { namespace: "", name: "", ...spec.volumeSnapshotRef },
    volumeHandle: spec.source?.volumeHandle,
    handle: spelled(spec.source?.snapshotHandle ?? status.snapshotHandle)?.replace(/@.*/, ""),
    isGroupMember: KUBERNETES_KEYS.groupHandle in annotations || Boolean(status.volumeGroupSnapshotHandle),
    isReady: status.readyToUse ?? false,
    bytes: status.restoreSize ?? 0,
    volumeMode: annotations[KUBERNETES_KEYS.allowModeChange] === "true" ? undefined : spec.sourceVolumeMode,
    record,
    attempt: isInDoubt ? { deadline: record?.deadline ?? Infinity, token: record?.token } : undefined,
    acceptedBy: annotations[KEYS.acceptedBy],
    error: status.error?.message,
  };
}

function recordText(record: SnapshotRecord): string {
  return JSON.stringify(SnapshotRecord.parse({ ...record, format: FORMAT }));
}

export function recordLocation(record: SnapshotRecord): Edit {
  return { annotations: { [KEYS.snapshot]: recordText(record) } };
}

/** The snapshot-controller adds the finalizer too, but perhaps only after the create has been sent. */
export function recordAttempt({ finalizers }: SnapshotContent, record: SnapshotRecord): Edit {
  return {
    finalizers: [...new Set([...finalizers, CONTENT_FINALIZER])],
    annotations: { [KEYS.snapshot]: recordText(record), [KUBERNETES_KEYS.beingCreated]: "yes" },
  };
}

export const CLEAR_ATTEMPT: Edit = { unconditional: true, annotations: { [KUBERNETES_KEYS.beingCreated]: null } };

export function readyStatus(snapshot: Snapshot): Edit {
  const { id, bytes } = snapshot;
  // Nanoseconds. A whole second is a multiple of 512, which a double holds exactly at this size.
  const creationTime = secondTaken(snapshot) * 1e9;
  return {
    unconditional: true,
    status: { snapshotHandle: id, restoreSize: bytes, creationTime, readyToUse: true, error: null },
  };
}

/** A delete that fails leaves the snapshot as usable as it was. */
export function errorStatus({ isReady }: { isReady: boolean }, message: string): Edit {
  return { unconditional: true, status: { readyToUse: isReady, error: { time: new Date().toISOString(), message } } };
}

export function withoutFinalizer({ finalizers }: { finalizers: readonly string[] }, finalizer: string): Edit {
  return { finalizers: finalizers.filter((one) => one !== finalizer) };
}

/** The uid in a snapshot's mark is its VolumeSnapshot's, which outlasts a content that is recreated. */
export function ownerUid({ snapshot, uid }: SnapshotContent): string {
  return snapshot.uid ?? uid;
}
