import type { V1PersistentVolume, V1PersistentVolumeSpec, V1TopologySelectorTerm } from "@kubernetes/client-node";
import { volumeAttributes } from "../backends/backend-type.ts";
import type { Volume } from "../backends/backend.ts";
import { formatQuantity } from "../base/quantity.ts";
import { noCsiDriverName, type Names } from "../config/names.ts";
import { KEYS, KUBERNETES_KEYS, VOLUME_FINALIZER } from "./keys.ts";
import { provenanceAnnotations } from "./provenance.ts";
import { recordAnnotations } from "./pv.ts";
import { chapSecretName } from "./secret.ts";

const READER = "ReadOnlyMany";

/** Everything about a PV that does not come from the volume itself. */
export interface PVTerms {
  name: string;
  backend: string;
  endpoint: string;
  claim?: { namespace: string; name: string; uid?: string };
  className?: string;
  accessModes: readonly string[];
  volumeMode: string;
  policy: string;
  /** A disk that was just made, from no snapshot and no other volume. */
  isEmptyDisk?: boolean;
  fsType?: string;
  mountOptions?: readonly string[];
  topologies?: readonly V1TopologySelectorTerm[];
  provenance?: Parameters<typeof provenanceAnnotations>[0];
}

export function buildPV(
  names: Names,
  storageNamespace: string,
  volume: Volume,
  terms: PVTerms,
): V1PersistentVolume & { metadata: object } {
  const isRaw = terms.volumeMode === "Block";
  const nodeSelectorTerms = terms.topologies?.map(({ matchLabelExpressions = [] }) => ({
    matchExpressions: matchLabelExpressions.map(({ key, values }) => ({ key, operator: "In", values })),
  }));
  return {
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: {
      name: terms.name,
      finalizers: [VOLUME_FINALIZER],
      annotations: {
        [KUBERNETES_KEYS.provisionedBy]: names.provisioner,
        ...recordAnnotations({ ...volume, backend: terms.backend, endpoint: terms.endpoint }),
        ...provenanceAnnotations(terms.provenance ?? {}),
        ...(terms.isEmptyDisk && terms.claim?.uid ? { [KEYS.emptyFor]: terms.claim.uid } : {}),
        ...(volume.gid ? { [KUBERNETES_KEYS.gid]: String(volume.gid) } : {}),
      },
    },
    spec: {
      capacity: { storage: formatQuantity(volume.bytes) },
      // Kubelet tells a CSI plugin only the first mode, and a reader's would make every mount read-only.
      accessModes: terms.accessModes.toSorted((a, b) => Number(a === READER) - Number(b === READER)),
      volumeMode: terms.volumeMode,
      persistentVolumeReclaimPolicy: terms.policy,
      storageClassName: terms.className,
      claimRef: terms.claim && { apiVersion: "v1", kind: "PersistentVolumeClaim", ...terms.claim },
      mountOptions: isRaw ? undefined : terms.mountOptions?.slice(),
      nodeAffinity: nodeSelectorTerms?.length ? { required: { nodeSelectorTerms } } : undefined,
      ...sourceOf(names, storageNamespace, volume, terms.backend, isRaw ? undefined : terms.fsType),
    },
  };
}

function sourceOf(
  names: Names,
  namespace: string,
  { id, access }: Volume,
  backend: string,
  fsType?: string,
): V1PersistentVolumeSpec {
  if (access.kind !== "iscsi") {
    if (!names.csiDriver) throw noCsiDriverName(names);
    return {
      csi: { driver: names.csiDriver, volumeHandle: id, fsType, volumeAttributes: volumeAttributes(backend, access) },
    };
  }
  const [targetPortal = "", ...portals] = access.portals;
  const chap = access.chap && { chapAuthSession: true, secretRef: { namespace, name: chapSecretName(id) } };
  return { iscsi: { targetPortal, portals, iqn: access.iqn, lun: access.lun, fsType, ...chap } };
}
