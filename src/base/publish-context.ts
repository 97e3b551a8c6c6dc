/** The key by which the controller tells a node that a volume is new. Its value is that node's boot id. */
export const NEW_ON_BOOT = "stowage.internal/new-on-boot";
