// Access modes and file system types, as claims and PVs spell them.

export type AccessMode = "ReadWriteOnce" | "ReadWriteOncePod" | "ReadOnlyMany" | "ReadWriteMany";
export const SINGLE_NODE_MODES: readonly AccessMode[] = ["ReadWriteOnce", "ReadWriteOncePod"];
export const READER = "ReadOnlyMany";

/** What to ask for where a disk cannot have readers on several nodes. */
export const ONE_NODE_INSTEAD = "For readers on one node, ask for ReadWriteOnce and mount the volume read-only.";

/**
 * The file system type with which the node plugin mounts whatever a disk holds. An empty type would do the same, but
 * kubelet then ignores the pod's fsGroup.
 */
export const ANY_FS_TYPE = "auto";

export function isShared(accessModes: readonly string[]): boolean {
  return accessModes.some((mode) => mode.endsWith("Many"));
}

/**
 * Whether a PV's disk is safe on several nodes at once: either every node gets it read-only, or it is a raw device
 * whose writers have asked to share it. Kubelet tells the node plugin only the PV's first access mode.
 */
export function mayShareDisk(accessModes: readonly string[], volumeMode: string): boolean {
  return accessModes[0] === READER || (volumeMode === "Block" && accessModes.includes("ReadWriteMany"));
}
