// Whether a PV is the object that Stowage wrote, or a copy of it from a backup or another cluster.
import type { V1PersistentVolume } from "@kubernetes/client-node";
import { USER_AGENT } from "../kube/connection.ts";
import type { Wire } from "../kube/objects.ts";
import { KEYS } from "./keys.ts";

/** Field managers that stand for Stowage, or for a writer whom the API server has forgotten. */
const OWN_MANAGERS = [USER_AGENT, "ancient-changes", "before-first-apply"];

export interface Provenance {
  /** The uid that the PV had when it was last seen bound, or was adopted. A copy has another. */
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
  const writers = (metadata.managedFields ?? []).filter(({ fieldsV1 }) => {
    const fields = fieldsV1 as { "f:metadata"?: { "f:annotations"?: object } } | undefined;
    return `f:${KEYS.format}` in (fields?.["f:metadata"]?.["f:annotations"] ?? {});
  });
  return {
    boundUid: annotations[KEYS.boundUid],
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
