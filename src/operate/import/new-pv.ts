// The PV for a volume that exists already. `import` creates it, and `audit --take-back` prints it.
import type { V1PersistentVolume } from "@kubernetes/client-node";
import { ANY_FS_TYPE, isShared } from "../../access/modes.ts";
import { withFsType } from "../../access/mount-options.ts";
import type { ParsedClass } from "../../backends/class-config.ts";
import type { Failure } from "../../base/failure.ts";
import { addressOf } from "../../cluster/endpoints.ts";
import { placeRule } from "../../cluster/placement.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { recordModification } from "../../records/attributes.ts";
import { findMisfit } from "../../lifecycle/fit.ts";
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

interface Imported {
  pv: V1PersistentVolume;
  /** The class's mount options that the PV does not get. */
  leftOut: readonly string[];
  /** How the volume is not what or where the class says. The PV then follows the volume. */
  misfit?: Failure;
}

export async function buildImportedPV(
  view: ClusterView,
  { backendRef, backend, volume }: FoundVolume,
  { name: pvName, claimKey, storageClass, fsType: stated, volumeMode, accessModes }: ImportTerms,
): Promise<Imported> {
  const { access, attribute, defaultFsType } = view.requireBackendType(backendRef.backend);
  const ofClass = { fsType: storageClass?.config.fsType ?? defaultFsType, mountOptions: storageClass?.mountOptions };
  // The node plugin can find out what a disk holds, but kubelet has to be told the type of an iSCSI volume.
  const fsType = stated ?? (access.isHotPlugged ? ANY_FS_TYPE : ofClass.fsType);
  const { leftOut, ...fileSystem } =
    fsType && volumeMode !== "Block" ? withFsType(ofClass, fsType) : { ...ofClass, leftOut: [] };
  const [namespace = "", name = ""] = claimKey.split("/");
  const claim = view.claims.get(claimKey);
  const attributesClass = attribute && claim?.attributes?.wanted;
  const { topology } = backend;
  const reach = await topology?.affinityOf(volume, view.call);
  const checkPlace =
    storageClass &&
    placeRule(storageClass, {
      nodes: () => view.nodes.values(),
      labelsOf: async (node) => topology?.labelsOf(node, view.call),
      isPlaceOpen: false,
      adviceOnOtherNodes: topology?.adviceOnOtherNodes,
    });
  const ofStorageClass = storageClass?.config.settings;
  // A VolumeAttributesClass overrides the StorageClass, and the controller gives the volume its value afterwards.
  const settings = ofStorageClass && attributesClass ? attribute?.override(ofStorageClass, undefined) : ofStorageClass;
  const qualities = settings ? { settings, isShared: isShared(accessModes) } : undefined;
  const misfit = await findMisfit(backend, volume, { qualities, checkPlace, reach }, view.call);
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
    topologies: misfit ? undefined : storageClass?.topologies,
    affinity: reach,
    provenance: { acceptedBy: view.ownerTag, address: addressOf(view, backendRef.endpoint) },
  });
  // Kubernetes binds only a PV that names the claim's class. This record has the controller make that name true.
  const unproven = attributesClass && recordModification(attributesClass, { deadline: 0 }).annotations;
  Object.assign(pv.metadata.annotations ?? {}, unproven);
  return { pv, leftOut, misfit };
}
