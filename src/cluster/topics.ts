// What a waiting reconcile can depend on. A change to one wakes its dependents at once.
export const TOPICS = {
  allowlist: "allowlist",
  endpoint: (key: string): string => `endpoint/${key}`,
  storageClass: (name = ""): string => `class/${name}`,
  secret: (key: string): string => `secret/${key}`,
  node: (name = ""): string => `node/${name}`,
  /** A claim or a VolumeSnapshot that is to be copied, by its `sourceKey`. */
  source: (key = ""): string => `source/${key}`,
  /** The contents, and the copies in the making. */
  snapshots: "snapshots",
  /** The groups of Nodes that have the same zone labels. */
  segments: "segments",
  /** The PVs that are reserved for a claim. */
  reservation: (claimKey: string): string => `reservation/${claimKey}`,
  /** The objects that refer to one volume, by one of its references or by its PV's name. */
  references: (volumeIdOrName = ""): string => `references/${volumeIdOrName}`,
} as const;
