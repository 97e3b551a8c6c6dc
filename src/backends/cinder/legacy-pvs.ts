// The PVs of cinder-csi, and of the plugin that Kubernetes once had built in.
import { parseUuid } from "../../base/text.ts";
import type { LegacyVolume, PVSource } from "../backend-type.ts";

export const CSI_DRIVER = "cinder.csi.openstack.org";
export const IN_TREE_PLUGIN = "kubernetes.io/cinder";
/** The key of cinder-csi, which its PVs and classes have. */
export const ZONE_LABEL = "topology.cinder.csi.openstack.org/zone";

/** Cinder's ids are random, so the id alone proves which volume a PV means, whatever it is called by now. */
export function readLegacyPV({ spec: { csi, cinder } }: PVSource): LegacyVolume | undefined {
  if (cinder) {
    const { volumeID, fsType, readOnly } = cinder;
    return { origin: "cinder-in-tree", ...identify(volumeID), fsType, readOnly, routedTo: CSI_DRIVER };
  }
  if (csi?.driver !== CSI_DRIVER) return undefined;
  return { origin: "cinder-csi", ...identify(csi.volumeHandle), fsType: csi.fsType, readOnly: csi.readOnly };
}

function identify(typed: string): Pick<LegacyVolume, "id" | "missingIdFix"> {
  const id = parseUuid(typed.trim());
  return id ? { id } : { missingIdFix: "Recreate the PV with the volume's id, which `openstack volume list` shows." };
}
