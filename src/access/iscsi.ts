// An iSCSI volume has an in-tree PV, and kubelet itself logs in to its target.
import { invalid } from "../base/failure.ts";
import type { AccessMethod, IscsiAccess } from "./access.ts";
import { chapSecretName } from "./chap.ts";
import { checkSharing, withReaderOptions } from "./iscsi-readers.ts";
import { READER } from "./modes.ts";

function target({ iqn, lun }: { iqn: string; lun: number }): string {
  return `${iqn.toLowerCase()}:${lun}`;
}

function manualSteps(pvName: string): string {
  return (
    "Kubelet cannot grow an iSCSI volume, and a new pod does not either. " +
    "Install the node plugin, which does (node.enabled=true in the chart). Or, while all portals are up, run this on the pod's node: " +
    `set -- $(findmnt -nro SOURCE,TARGET | grep iscsi/${pvName}); iscsiadm -m session --rescan; ` +
    'multipathd resize map "${1##*/}"; xfs_growfs "$2" || resize2fs "$1"; df -h "$2".'
  );
}

export const ISCSI: AccessMethod<IscsiAccess> = {
  needsNodePlugin: false,
  isHotPlugged: false,
  isSharedFileSystem: false,
  needsInitiator: true,
  nodeExpansion: { doneBy: "The node plugin", manualSteps },
  pvSource({ portals: [targetPortal = "", ...portals], iqn, lun, chap }, terms) {
    const secretRef = { namespace: terms.storageNamespace, name: chapSecretName(terms.volumeId) };
    const login = chap && { chapAuthSession: true, secretRef };
    return {
      mountOptions: withReaderOptions(terms),
      iscsi: { targetPortal, portals, iqn, lun, fsType: terms.fsType, ...login },
    };
  },
  reference: target,
  referenceIn: ({ iscsi }) => iscsi && target(iscsi),
  checkNewVolume(accessModes) {
    if (!accessModes.includes(READER)) return undefined;
    return invalid(
      `a ${READER} volume is read-only on every node, so a new, empty one could never be formatted or filled`,
      `Recreate the claim with ReadWriteOnce. Once it is filled and its pods have stopped, set its PV's accessModes to ${READER} alone.`,
    );
  },
  checkSharing,
};
