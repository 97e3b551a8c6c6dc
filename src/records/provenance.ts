// Whether a PV is the object that Stowage wrote, or a copy of it from a backup or another cluster.
import type { V1ManagedFieldsEntry, V1PersistentVolume } from "@kubernetes/client-node";
import { USER_AGENT } from "../kube/connection.ts";
import { timeOf, type Wire } from "../kube/objects.ts";
import { KEYS } from "./keys.ts";

/** The field manager under which the PVs of new volumes are created, and nothing else is written. */
export const CREATOR = `${USER_AGENT}-create`;
/** Stands for the uid of a new PV, which only the API server can choose. */
export const AS_CREATED = "as-created";
/** The API server dates an object and its managed fields one after the other, each in whole seconds. */
const ROUNDING_MS = 1_000;
/** Field managers that stand for Stowage, or for a writer whom the API server has forgotten. */
const OWN_MANAGERS = [USER_AGENT, CREATOR, "ancient-changes", "before-first-apply"];

export interface Provenance {
  /** The uid that the PV had when it was made, adopted or last seen bound. A copy has another. */
  boundUid?: string;
  /** The deployment that made or adopted the volume, for volumes that carry no mark themselves. */
  ownerTag?: string;
  /** The deployment for which an operator has accepted a volume that another made. */
  acceptedBy?: string;
  /** Someone else wrote Stowage's record onto this object. It tells the copies of PVs that have no `boundUid`. */
  isRecordCopied: boolean;
}

export function readProvenance({ metadata }: Wire<V1PersistentVolume>): Provenance {
  const annotations = metadata.annotations ?? {};
  const writersOf = (key: string): V1ManagedFieldsEntry[] =>
    (metadata.managedFields ?? []).filter(({ fieldsV1 }) => {
      const fields = fieldsV1 as { "f:metadata"?: { "f:annotations"?: object } } | undefined;
      return `f:${key}` in (fields?.["f:metadata"]?.["f:annotations"] ?? {});
    });
  const writers = writersOf(KEYS.format);
  // A copy has another writer, or else it was given the original's managed fields, which are older than the copy.
  const isAsCreated = writersOf(KEYS.boundUid).some(
    ({ manager, time }) => manager === CREATOR && timeOf(metadata.creationTimestamp) - timeOf(time) <= ROUNDING_MS,
  );
  const boundUid = annotations[KEYS.boundUid];
  return {
    boundUid: boundUid === AS_CREATED && isAsCreated ? metadata.uid : boundUid,
    ownerTag: annotations[KEYS.ownerTag],
    acceptedBy: annotations[KEYS.acceptedBy],
    isRecordCopied: writers.length > 0 && !writers.some(({ manager = "" }) => OWN_MANAGERS.includes(manager)),
  };
}

export function looksCopied(uid: string, { boundUid, isRecordCopied }: Provenance): boolean {
  return boundUid === undefined ? isRecordCopied : boundUid !== uid;
}

/** The annotations for the fields that are given. */
export function provenanceAnnotations(fields: Partial<Provenance> & { address?: string }): Record<string, string> {
  const keys = ["boundUid", "ownerTag", "acceptedBy", "address"] as const;
  return Object.fromEntries(keys.flatMap((key) => (fields[key] ? [[KEYS[key], fields[key]]] : [])));
}
