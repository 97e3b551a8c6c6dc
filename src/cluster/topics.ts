// What a waiting reconcile can depend on. A change to one wakes its dependents at once.
export const TOPICS = {
  allowlist: "ledger",
  endpoint: (key: string): string => `endpoint/${key}`,
  storageClass: (name = ""): string => `class/${name}`,
  secret: (key: string): string => `secret/${key}`,
  node: (name = ""): string => `node/${name}`,
  /** The PVs and attachments that refer to one back-end volume. */
  references: (volumeIdOrName = ""): string => `references/${volumeIdOrName}`,
} as const;
