// A disk that the back end plugs into the node's VM. The node plugin finds it by its id.
import { invalid } from "../base/failure.ts";
import type { AccessMethod } from "./access.ts";
import { READER } from "./modes.ts";

export const DISK: AccessMethod<{ kind: "disk" }> = {
  needsNodePlugin: true,
  isHotPlugged: true,
  isSharedFileSystem: false,
  needsInitiator: false,
  nodeExpansion: { doneBy: "Kubelet" },
  pvSource: (_, { csiDriver, volumeId, fsType, mountOptions }) => ({
    mountOptions: mountOptions?.slice(),
    csi: { driver: csiDriver(), volumeHandle: volumeId, fsType },
  }),
  checkNewVolume(accessModes, volumeMode) {
    if (volumeMode === "Block" || !accessModes.includes(READER)) return undefined;
    return invalid(
      `a ${READER} file system is read-only on every node, so a new, empty one could never be formatted or filled`,
      `Fill a ReadWriteOnce claim, and make the ${READER} claim a clone of it or a restore of its snapshot.`,
    );
  },
};
