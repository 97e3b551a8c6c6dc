import type { V1PersistentVolumeSpec } from "@kubernetes/client-node";
import type { Access, AccessMethod } from "./access.ts";
import { DISK } from "./disk.ts";
import { GLUSTER } from "./gluster.ts";
import { ISCSI } from "./iscsi.ts";

const METHODS: Record<Access["kind"], AccessMethod> = { iscsi: ISCSI, gluster: GLUSTER, disk: DISK };

export function methodOf({ kind }: Access): AccessMethod {
  return METHODS[kind];
}

/** How a node would reach a PV's volume. A source that names no iSCSI target or Gluster volume is taken for a disk. */
export function methodOfPV(spec: V1PersistentVolumeSpec): AccessMethod {
  return Object.values(METHODS).find((method) => method.referenceIn?.(spec)) ?? DISK;
}

export function volumeAttributes(backend: string, access: Access): Record<string, string> {
  return methodOf(access).volumeAttributes?.(access, backend) ?? {};
}
