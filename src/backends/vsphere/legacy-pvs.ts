// The PVs of VMware's CSI driver, which name a first-class disk, and of the in-tree plugin, which name a file.
import type { LegacyVolume, PVSource } from "../backend-type.ts";
import { NO_FILE_SHARES } from "./class-parameters.ts";
import { parseId } from "./identity.ts";

export const CSI_DRIVER = "csi.vsphere.vmware.com";
export const IN_TREE_PLUGIN = "kubernetes.io/vsphere-volume";

export function readLegacyPV({ spec: { vsphereVolume, csi } }: PVSource): LegacyVolume | undefined {
  if (vsphereVolume) {
    return {
      origin: "vsphere-in-tree",
      id: parseId(vsphereVolume.volumePath),
      handle: vsphereVolume.volumePath,
      missingIdFix: "Its volumePath has to be of the form [datastore] folder/disk.vmdk.",
      fsType: vsphereVolume.fsType,
      routedTo: CSI_DRIVER,
    };
  }
  if (csi?.driver !== CSI_DRIVER) return undefined;
  return {
    origin: "vsphere-csi",
    id: parseId(csi.volumeHandle),
    handle: csi.volumeHandle,
    missingIdFix: csi.volumeHandle.startsWith("file:")
      ? `It is a vSAN file share. ${NO_FILE_SHARES}`
      : "Its volumeHandle has to be the id of a first-class disk, as govc disk.ls lists it.",
    fsType: csi.fsType,
    readOnly: csi.readOnly,
  };
}
