// The PVs of the legacy FlexVolume driver and of csi.ovirt.org. Both named a disk after its PV.
import { parseUuid } from "../../base/text.ts";
import type { LegacyVolume, PVSource } from "../backend-type.ts";

export const CSI_DRIVER = "csi.ovirt.org";
const FLEX_DRIVER = "ovirt/ovirt-flexvolume-driver";
const FLEX_DISK_ID = "ovirt.external-storage.incubator.kubernetes.io/VolumeID";

export function readLegacyPV({ name, annotations, spec: { flexVolume, csi } }: PVSource): LegacyVolume | undefined {
  if (flexVolume && (flexVolume.driver === FLEX_DRIVER || annotations[FLEX_DISK_ID])) {
    const { fsType, readOnly } = flexVolume;
    return { origin: "ovirt-flex", id: annotations[FLEX_DISK_ID]?.toLowerCase(), name, fsType, readOnly };
  }
  if (csi?.driver !== CSI_DRIVER) return undefined;
  return { origin: "ovirt-csi", id: parseUuid(csi.volumeHandle), name, fsType: csi.fsType, readOnly: csi.readOnly };
}
