/** The key by which the controller tells a node that a volume is new. Its value is that node's boot id. */
export const NEW_ON_BOOT = "stowage.internal/new-on-boot";

/** The key by which the controller tells a node the oldest Linux kernel in the cluster, such as `5.15`. */
export const OLDEST_KERNEL = "stowage.internal/oldest-kernel";

/**
 * The key by which the controller tells the readers of a shared disk who may replay its journal. Its value is `replay`
 * for a node whose writes can harm no other, and `wait` for a node that came later.
 */
export const JOURNAL = "stowage.internal/journal";

/**
 * The key by which the controller tells a node that no other has the disk, although its PV says ReadWriteMany. The
 * replaced drivers bind such claims.
 */
export const EXCLUSIVE = "stowage.internal/exclusive";
