import type { V1CSIPersistentVolumeSource, V1PersistentVolume, V1SecretReference } from "@kubernetes/client-node";
import { READER } from "../access/modes.ts";
import { methodOf } from "../access/table.ts";
import type { Affinity, Volume } from "../backends/backend.ts";
import { intersect } from "../backends/shared/affinity.ts";
import { CSI_PREFIX } from "../backends/shared/csi-keys.ts";
import { formatQuantity } from "../base/quantity.ts";
import { isObjectName } from "../base/text.ts";
import { requireCsiDriver, type Names } from "../config/names.ts";
import { KEYS, KUBERNETES_KEYS, VOLUME_FINALIZER } from "./keys.ts";
import { provenanceAnnotations } from "./provenance.ts";
import { recordAnnotations } from "./pv.ts";

/** Everything about a PV that does not come from the volume itself. */
export interface PVTerms {
  name: string;
  backend: string;
  endpoint: string;
  claim?: { namespace: string; name: string; uid?: string };
  className?: string;
  attributesClass?: string;
  accessModes: readonly string[];
  volumeMode: string;
  policy: string;
  /** A disk that was just made, from no snapshot and no other volume. */
  isEmptyDisk?: boolean;
  fsType?: string;
  mountOptions?: readonly string[];
  /** What the class allows. */
  topologies?: Affinity;
  /** The nodes that can reach the volume. */
  affinity?: Affinity;
  /** The class's parameters, if a replaced driver may get the PV back. Its sidecars read their Secrets from the PV. */
  sidecarParameters?: Readonly<Record<string, string>>;
  provenance?: Parameters<typeof provenanceAnnotations>[0];
}

export function buildPV(
  names: Names,
  storageNamespace: string,
  volume: Volume,
  terms: PVTerms,
): V1PersistentVolume & { metadata: object } {
  const { accessModes, volumeMode, backend } = terms;
  const source = methodOf(volume.access).pvSource(volume.access, {
    volumeId: volume.id,
    backend,
    storageNamespace,
    csiDriver: () => requireCsiDriver(names),
    accessModes,
    volumeMode,
    ...(volumeMode === "Block" ? {} : { fsType: terms.fsType, mountOptions: terms.mountOptions }),
  });
  const nodeSelectorTerms = combine(terms.topologies, terms.affinity).map((term) => ({
    matchExpressions: Object.entries(term).map(([key, values]) =>
      values.length > 0 ? { key, operator: "In", values: [...values] } : { key, operator: "Exists" },
    ),
  }));
  return {
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: {
      name: terms.name,
      finalizers: [VOLUME_FINALIZER],
      annotations: {
        [KUBERNETES_KEYS.provisionedBy]: names.provisioner,
        ...recordAnnotations({ ...volume, backend, endpoint: terms.endpoint }),
        ...provenanceAnnotations(terms.provenance ?? {}),
        ...(terms.isEmptyDisk && terms.claim?.uid ? { [KEYS.emptyFor]: terms.claim.uid } : {}),
        ...(volume.gid ? { [KUBERNETES_KEYS.gid]: String(volume.gid) } : {}),
      },
    },
    spec: {
      capacity: { storage: formatQuantity(volume.bytes) },
      // Kubelet tells a CSI plugin only the first mode, and a reader's would make every mount read-only.
      accessModes: accessModes.toSorted((a, b) => Number(a === READER) - Number(b === READER)),
      volumeMode,
      persistentVolumeReclaimPolicy: terms.policy,
      storageClassName: terms.className,
      volumeAttributesClassName: terms.attributesClass,
      claimRef: terms.claim && { apiVersion: "v1", kind: "PersistentVolumeClaim", ...terms.claim },
      nodeAffinity: nodeSelectorTerms.length > 0 ? { required: { nodeSelectorTerms } } : undefined,
      ...source,
      ...(source.csi && { csi: { ...source.csi, ...sidecarSecrets(terms.sidecarParameters) } }),
    },
  };
}

function sidecarSecrets(parameters: Readonly<Record<string, string>> = {}): Partial<V1CSIPersistentVolumeSource> {
  const secretFor = (call: string): V1SecretReference | undefined => {
    const [name, namespace] = ["name", "namespace"].map((part) => parameters[`${CSI_PREFIX}${call}-secret-${part}`]);
    return name && namespace && [name, namespace].every(isObjectName) ? { name, namespace } : undefined;
  };
  return {
    controllerPublishSecretRef: secretFor("controller-publish"),
    controllerExpandSecretRef: secretFor("controller-expand"),
  };
}

/**
 * A request that its volume's place contradicts is refused before this. Where a PV is written all the same, as in a
 * recovery, the volume's real place wins: no pod could use it anywhere else.
 */
function combine(allowed: Affinity = [], reaching: Affinity = []): Affinity {
  if (reaching.length === 0) return allowed;
  const both = intersect(allowed, reaching);
  return both.length > 0 ? both : reaching;
}
