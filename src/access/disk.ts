// A disk that the back end plugs into the node's VM. The node plugin finds it by its id.
import type { AccessMethod } from "./access.ts";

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
};
