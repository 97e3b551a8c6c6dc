// PVs of the legacy provisioners and drivers, and the PVs that take their place.
import type { V1ObjectMeta, V1PersistentVolume, V1PersistentVolumeSpec } from "@kubernetes/client-node";
import { READER } from "../access/modes.ts";
import { accessModesOf, type BackendType } from "../backends/backend-type.ts";
import type { Volume } from "../backends/backend.ts";
import type { Names } from "../config/names.ts";
import type { Edit, Wire } from "../kube/objects.ts";
import { KEYS, KUBERNETES_KEYS, VOLUME_FINALIZER } from "./keys.ts";
import { isLegacyAttacherFinalizer, LEGACY_PROVISIONER_FINALIZER, readLegacyVolume, type LegacyPV } from "./legacy.ts";
import { buildPV } from "./new-pv.ts";
import { claimRefOf, mountOptionsOf, readPV, type ClaimRef, type PV } from "./pv.ts";
import type { Reader } from "./reader.ts";
import { classNameOf } from "./storage-class.ts";

export type Side = "old" | "new";

/** A PV as it would be created. */
export interface Manifest extends V1PersistentVolume {
  metadata: V1ObjectMeta & { name: string };
  spec: V1PersistentVolumeSpec;
}

const LIFTABLE_FINALIZERS = [
  "kubernetes.io/pv-protection",
  "kubernetes.io/pv-controller",
  LEGACY_PROVISIONER_FINALIZER,
  VOLUME_FINALIZER,
];
/** These describe the PV that is replaced, and would mislead on its successor. */
const STALE_ANNOTATION = /^stowage\.internal\/|^pv\.kubernetes\.io\/migrated-to$|\/last-applied-configuration$/;

/** A PV as a migration sees it, whoever made it. */
export interface MigratingPV extends PV {
  side: Side;
  /** Absent for a PV that no legacy provisioner or driver has to do with. */
  origin?: string;
  legacy?: LegacyPV;
  provisionedBy?: string;
  className?: string;
  phase: string;
  policy: string;
  /** The policy that a migration has suspended. */
  suspendedPolicy?: string;
  claim?: ClaimRef;
  finalizers: readonly string[];
  /** With the suspended policy, if there is one, back in force. */
  manifest: Manifest;
}

export function readMigratingPV(raw: Wire<V1PersistentVolume>, reader: Reader): MigratingPV {
  const { name, labels, finalizers = [], ownerReferences } = raw.metadata;
  const { [KEYS.restorePolicy]: suspendedPolicy, ...annotations } = raw.metadata.annotations ?? {};
  const { persistentVolumeReclaimPolicy: policy = "Retain", ...spec } = raw.spec ?? {};
  const provisionedBy = annotations[KUBERNETES_KEYS.provisionedBy];
  const migratedFrom = provisionedBy === reader.names.provisioner ? annotations[KEYS.migratedFrom] : undefined;
  const legacy = readLegacyVolume(raw, reader.backendTypes);
  const claim = claimRefOf(raw);
  return {
    ...readPV(raw, reader),
    side: migratedFrom ? "new" : "old",
    origin: migratedFrom ?? legacy?.origin,
    legacy,
    provisionedBy,
    className: classNameOf(raw),
    phase: raw.status?.phase ?? "Pending",
    policy,
    suspendedPolicy,
    claim,
    finalizers,
    manifest: {
      apiVersion: "v1",
      kind: "PersistentVolume",
      metadata: { name, labels, annotations, finalizers, ownerReferences },
      spec: {
        ...spec,
        persistentVolumeReclaimPolicy: suspendedPolicy ?? policy,
        claimRef: claim && { apiVersion: "v1", kind: "PersistentVolumeClaim", ...claim },
      },
    },
  };
}

/** Finalizers whose owners a migration knows nothing of, and so must not overrule. */
export function foreignFinalizers({ finalizers }: MigratingPV): string[] {
  return finalizers.filter((one) => !LIFTABLE_FINALIZERS.includes(one) && !isLegacyAttacherFinalizer(one));
}

/** The same PV under our name. An iSCSI source stays as it is, since kubelet mounts it by itself. */
export function buildReplacement(
  { names, namespace }: { names: Names; namespace: string },
  { manifest: { metadata, spec }, origin = "", legacy, policy }: MigratingPV,
  { volume, endpoint, backendType }: { volume: Volume; endpoint: string; backendType: BackendType },
): Manifest {
  const { capacity, claimRef, storageClassName, volumeMode, nodeAffinity, volumeAttributesClassName, iscsi } = spec;
  const kept = { capacity, claimRef, storageClassName, volumeMode, nodeAffinity, volumeAttributesClassName, iscsi };
  // A raw iSCSI PV keeps ReadOnlyMany, since its pods may be on several nodes. The controller reports the risk.
  const supported = accessModesOf(backendType, backendType.access.checkSharing ? "Filesystem" : volumeMode);
  // The replaced drivers let a pod write to a disk that says ReadOnlyMany, and did not prepare it for several nodes.
  const dropsReaders = backendType.access.isHotPlugged && !supported.includes("ReadWriteMany");
  const served = (spec.accessModes ?? []).filter(
    (mode) => supported.includes(mode) && !(dropsReaders && mode === READER),
  );
  const accessModes = served.length > 0 ? served : ["ReadWriteOnce"];
  const built = buildPV(names, namespace, volume, {
    name: metadata.name,
    backend: backendType.name,
    endpoint,
    accessModes,
    volumeMode: spec.volumeMode ?? "Filesystem",
    policy,
    fsType: iscsi?.fsType ?? (legacy?.fsType || backendType.defaultFsType),
    mountOptions: mountOptionsOf({ metadata, spec }),
  });
  const source = built.spec?.csi && {
    csi: { ...built.spec.csi, readOnly: legacy?.readOnly },
  };
  // The beta annotation overrules the field, and the API server refuses it on a CSI PV.
  const annotations = Object.entries(metadata.annotations ?? {}).filter(
    ([key]) => key !== KUBERNETES_KEYS.betaMountOptions && !STALE_ANNOTATION.test(key),
  );
  // The FlexVolume provisioner set an empty zone, which the scheduler cannot parse.
  const labels = Object.entries(metadata.labels ?? {}).filter(([key, value]) => value || !key.endsWith("/zone"));
  return {
    ...built,
    metadata: {
      ...metadata,
      labels: Object.fromEntries(labels),
      finalizers: built.metadata.finalizers,
      annotations: {
        ...built.metadata.annotations,
        ...Object.fromEntries(annotations),
        [KUBERNETES_KEYS.provisionedBy]: names.provisioner,
        [KEYS.migratedFrom]: origin,
      },
    },
    spec: {
      ...kept,
      persistentVolumeReclaimPolicy: spec.persistentVolumeReclaimPolicy,
      accessModes: built.spec?.accessModes,
      mountOptions: built.spec?.mountOptions,
      ...source,
    },
  };
}

/** A saved PV, with whatever has happened to the live one since: growth, another policy or another claim. */
export function broughtUpToDate(saved: Manifest, { manifest: { spec } }: MigratingPV): Manifest {
  const { capacity, claimRef, persistentVolumeReclaimPolicy } = spec;
  return { ...saved, spec: { ...saved.spec, capacity, claimRef, persistentVolumeReclaimPolicy } };
}

/** Nothing deletes the volume of a hand-written PV, whatever its policy. Its replacement is Stowage's, which would. */
export function withSafePolicy(replacement: Manifest, old: Manifest): Manifest {
  if (old.metadata.annotations?.[KUBERNETES_KEYS.provisionedBy]) return replacement;
  return { ...replacement, spec: { ...replacement.spec, persistentVolumeReclaimPolicy: "Retain" } };
}

/** One write sets Retain and records the old policy in an annotation, so that no crash can lose that policy. */
export function suspendPolicy(policy: string): Edit & { annotations: Record<string, string> } {
  return { annotations: { [KEYS.restorePolicy]: policy }, spec: { persistentVolumeReclaimPolicy: "Retain" } };
}

export function restorePolicy(policy: string): Edit {
  return { annotations: { [KEYS.restorePolicy]: null }, spec: { persistentVolumeReclaimPolicy: policy } };
}

export function withPolicySuspended(manifest: Manifest): Manifest {
  const policy = manifest.spec.persistentVolumeReclaimPolicy ?? "Retain";
  if (policy === "Retain") return manifest;
  const { annotations, spec } = suspendPolicy(policy);
  return {
    ...manifest,
    metadata: { ...manifest.metadata, annotations: { ...manifest.metadata.annotations, ...annotations } },
    spec: { ...manifest.spec, ...spec },
  };
}

/** Any change to a claim makes Kubernetes look at it now, rather than at its next resync. */
export function noteRebinding({ uid }: PV): Edit {
  return { unconditional: true, annotations: { [KEYS.reboundTo]: uid } };
}
