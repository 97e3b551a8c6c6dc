// VolumeGroupSnapshotContents. These fields are the same in every version of that API.
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";
import { KUBERNETES_KEYS } from "./keys.ts";
import type { ClaimRef } from "./pv.ts";

export interface RawGroupContent {
  spec?: {
    driver?: string;
    deletionPolicy?: string;
    source?: { groupSnapshotHandles?: object };
    volumeGroupSnapshotRef?: ClaimRef;
  };
  status?: { volumeGroupSnapshotHandle?: string; readyToUse?: boolean; error?: { message?: string } };
}

export interface GroupContent extends Stored {
  driver: string;
  deleting: boolean;
  finalizers: readonly string[];
  policy: string;
  group: ClaimRef;
  /** Someone else has taken its snapshots, or has begun to. */
  mayHaveSnapshots: boolean;
  isReady: boolean;
  error?: string;
}

export function readGroupContent(raw: Wire<RawGroupContent>): GroupContent {
  const { metadata, spec = {}, status = {} } = raw;
  const wasBegun = KUBERNETES_KEYS.groupBeingCreated in (metadata.annotations ?? {});
  return {
    ...identityOf(raw),
    driver: spec.driver ?? "",
    deleting: metadata.deletionTimestamp !== undefined,
    finalizers: metadata.finalizers ?? [],
    policy: spec.deletionPolicy ?? "Retain",
    group: { namespace: "", name: "", ...spec.volumeGroupSnapshotRef },
    mayHaveSnapshots: wasBegun || Boolean(spec.source?.groupSnapshotHandles ?? status.volumeGroupSnapshotHandle),
    isReady: status.readyToUse ?? false,
    error: status.error?.message,
  };
}
