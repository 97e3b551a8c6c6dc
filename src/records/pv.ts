import type { V1PersistentVolume } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { SecretName } from "../backends/backend-type.ts";
import type { Volume, VolumeRef } from "../backends/backend.ts";
import { parseJson } from "../base/json.ts";
import { formatQuantity, parseQuantity } from "../base/quantity.ts";
import type { Names } from "../config/names.ts";
import { identityOf, keyOf, type Edit, type Stored, type Wire } from "../kube/objects.ts";
import { FORMAT, KEYS, KUBERNETES_KEYS, VOLUME_FINALIZER } from "./keys.ts";
import {
  isLegacyAttacherFinalizer,
  LEGACY_PROVISIONER_FINALIZER,
  readLegacyRecord,
  type LegacyRecord,
} from "./legacy.ts";
import { classNameOf } from "./storage-class.ts";

/** Which volume a PV stands for, and where it lives. */
export interface VolumeRecord extends VolumeRef {
  backend: string;
  /** A key into the ledger. */
  endpoint: string;
}

const Expansion = z.object({ format: z.literal(FORMAT), bytes: z.number(), deadline: z.number() });

/** What is kept of every PV in the cluster: enough to tell whether it refers to a volume of ours. */
export interface PV extends Stored {
  deleting: boolean;
  /** The back end's id for the volume, whoever recorded it. */
  volumeId?: string;
  /** What a node would connect to: an iSCSI target or a Gluster volume's name. */
  target?: string;
  /** Present when our name provisioned it or our CSI driver serves it. */
  details?: PVDetails;
}

export interface PVDetails {
  /** It carries our name in `provisioned-by`, which makes its deletion our job. */
  ours: boolean;
  phase: string;
  policy: string;
  bytes: number;
  className?: string;
  claim?: { namespace: string; name: string; uid?: string };
  /** Ours, and those that retired drivers left for us to lift. */
  finalizers: readonly string[];
  record?: VolumeRecord;
  legacy?: LegacyRecord;
  /** The format of a PV that a later release wrote. */
  laterFormat?: string;
  chapSecret?: SecretName;
  csi?: { handle: string; readOnly: boolean; servers?: string };
  /** An administrator's replacement for the servers that a Gluster volume was made with. */
  servers?: string;
  gid?: number;
  /** An expansion that was begun. One that cannot be read has no target and no deadline. */
  expansion?: { text: string; bytes: number; deadline: number };
  lastFailure?: string;
}

export type ManagedPV = PV & { details: PVDetails };

export function isManaged(volume: PV | undefined): volume is ManagedPV {
  return volume?.details !== undefined;
}

export function readPV(raw: Wire<V1PersistentVolume>, names: Names): PV {
  const { metadata, spec = {} } = raw;
  const { key, name, uid, resourceVersion } = identityOf(raw);
  const legacy = readLegacyRecord(raw);
  const ours = metadata.annotations?.[KUBERNETES_KEYS.provisionedBy] === names.provisioner;
  const served = spec.csi !== undefined && spec.csi.driver === names.csiDriver;
  return {
    key,
    name,
    uid,
    resourceVersion,
    deleting: metadata.deletionTimestamp !== undefined,
    volumeId: metadata.annotations?.[KEYS.volumeId] ?? legacy?.id ?? spec.csi?.volumeHandle,
    target: spec.iscsi ? iscsiTarget(spec.iscsi) : (spec.glusterfs?.path ?? spec.csi?.volumeAttributes?.volume),
    details: ours || served ? readDetails(raw, ours, legacy) : undefined,
  };
}

export function iscsiTarget({ iqn, lun }: { iqn: string; lun: number }): string {
  return `${iqn}/${lun}`;
}

function readDetails(raw: Wire<V1PersistentVolume>, ours: boolean, legacy: LegacyRecord | undefined): PVDetails {
  const { metadata, spec = {}, status } = raw;
  const annotations = metadata.annotations ?? {};
  const { claimRef, csi, iscsi } = spec;
  const format = annotations[KEYS.format];
  const expansion = annotations[KEYS.expansion];
  const { name: secretName, namespace: secretNamespace } = iscsi?.secretRef ?? {};
  return {
    ours,
    phase: status?.phase ?? "Pending",
    policy: spec.persistentVolumeReclaimPolicy ?? "Retain",
    bytes: parseQuantity(spec.capacity?.storage ?? "") ?? 0,
    className: classNameOf(raw),
    claim: claimRef && { namespace: claimRef.namespace ?? "", name: claimRef.name ?? "", uid: claimRef.uid },
    finalizers: (metadata.finalizers ?? []).filter(
      (one) => one === VOLUME_FINALIZER || one === LEGACY_PROVISIONER_FINALIZER || isLegacyAttacherFinalizer(one),
    ),
    record: format === String(FORMAT) ? readRecord(annotations) : undefined,
    legacy: format === undefined || legacy?.chapSecret ? legacy : undefined,
    laterFormat: format === String(FORMAT) ? undefined : format,
    chapSecret: secretName && secretNamespace ? { namespace: secretNamespace, name: secretName } : undefined,
    csi: csi && { handle: csi.volumeHandle, readOnly: csi.readOnly ?? false, servers: csi.volumeAttributes?.servers },
    servers: annotations[KEYS.servers],
    gid: Number(annotations[KUBERNETES_KEYS.gid]) || undefined,
    expansion:
      expansion === undefined
        ? undefined
        : { text: expansion, bytes: 0, deadline: Infinity, ...parseJson(Expansion, expansion) },
    lastFailure: annotations[KEYS.lastFailure],
  };
}

function readRecord(annotations: Record<string, string>): VolumeRecord | undefined {
  const keys = [KEYS.backend, KEYS.endpoint, KEYS.volumeId, KEYS.volumeName, KEYS.location];
  const [backend, endpoint, id, name, location] = keys.map((key) => annotations[key]);
  return backend && endpoint && id && name && location ? { backend, endpoint, id, name, location } : undefined;
}

export function recordAnnotations(record: VolumeRecord): Record<string, string> {
  return {
    [KEYS.format]: String(FORMAT),
    [KEYS.backend]: record.backend,
    [KEYS.endpoint]: record.endpoint,
    [KEYS.volumeId]: record.id,
    [KEYS.volumeName]: record.name,
    [KEYS.location]: record.location,
  };
}

export function claimKeyOf({ claim }: PVDetails): string | undefined {
  return claim && keyOf(claim);
}

export function expansionText(bytes: number, deadline: number): string {
  return JSON.stringify({ format: FORMAT, bytes, deadline });
}

export function finishExpansion(bytes: number): Edit {
  return { annotations: { [KEYS.expansion]: null }, spec: { capacity: { storage: formatQuantity(bytes) } } };
}

/** Whether the volume that an old PV's id leads to is the one that the PV describes. */
export function isSameVolume(volume: PV, legacy: LegacyRecord, found: Volume): boolean {
  if (legacy.name !== undefined) return found.name === legacy.name;
  return found.access.kind === "iscsi" && iscsiTarget(found.access) === volume.target;
}
