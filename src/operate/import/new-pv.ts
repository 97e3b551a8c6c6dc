// The PV for a volume that exists already. `import` creates it, and `audit --take-back` prints it.
import type { V1PersistentVolume } from "@kubernetes/client-node";
import { ANY_FS_TYPE } from "../../access/modes.ts";
import { withFsType } from "../../access/mount-options.ts";
import type { ParsedClass } from "../../backends/class-config.ts";
import { addressOf } from "../../cluster/endpoints.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { recordModification } from "../../records/attributes.ts";
import { buildPV } from "../../records/new-pv.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import type { FoundVolume } from "../audit/inventory.ts";

export interface ImportTerms {
  name: string;
  claimKey: string;
  /** Absent if no class names the volume's back end any more. */
  storageClass?: StorageClass & { config: ParsedClass };
  /** The type that the operator has stated, if any. */
  fsType?: string;
  volumeMode: string;
  accessModes: readonly string[];
}

/** `leftOut` are the class's mount options that the PV does not get. */
export async function buildImportedPV(
  view: ClusterView,
  { backendRef, backend, volume }: FoundVolume,
  { name: pvName, claimKey, storageClass, fsType: stated, volumeMode, accessModes }: ImportTerms,
): Promise<{ pv: V1PersistentVolume; leftOut: readonly string[] }> {
  const { access, attribute, defaultFsType } = view.requireBackendType(backendRef.backend);
  const ofClass = { fsType: storageClass?.config.fsType ?? defaultFsType, mountOptions: storageClass?.mountOptions };
  // The node plugin can find out what a disk holds, but kubelet has to be told the type of an iSCSI volume.
  const fsType = stated ?? (access.isHotPlugged ? ANY_FS_TYPE : ofClass.fsType);
  const { leftOut, ...fileSystem } =
    fsType && volumeMode !== "Block" ? withFsType(ofClass, fsType) : { ...ofClass, leftOut: [] };
  const [namespace = "", name = ""] = claimKey.split("/");
  const claim = view.claims.get(claimKey);
  const attributesClass = attribute && claim?.attributes?.wanted;
  const pv = buildPV(view.names, view.namespace, volume, {
    ...backendRef,
    name: pvName,
    claim: { namespace, name, uid: claim?.volumeName && claim.uid },
    className: claim ? claim.className : storageClass?.name,
    attributesClass,
    accessModes,
    volumeMode,
    policy: "Retain",
    ...fileSystem,
    topologies: storageClass?.topologies,
    affinity: await view.affinityOf(backend, volume),
    provenance: { acceptedBy: view.ownerTag, address: addressOf(view, backendRef.endpoint) },
  });
  // Kubernetes binds only a PV that names the claim's class. This record has the controller make that name true.
  const unproven = attributesClass && recordModification(attributesClass, { deadline: 0 }).annotations;
  Object.assign(pv.metadata.annotations ?? {}, unproven);
  return { pv, leftOut };
}
