import type { V1Node } from "@kubernetes/client-node";
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";

export interface Node extends Stored {
  /** The lower-case system UUID, which on oVirt is the VM's id. */
  machineId?: string;
  ready: boolean;
  /** An administrator has sworn that the node is shut down. */
  outOfService: boolean;
  volumesInUse: readonly string[];
}

export function readNode(raw: Wire<V1Node>): Node {
  return {
    ...identityOf(raw),
    machineId: raw.status?.nodeInfo?.systemUUID.trim().toLowerCase() || undefined,
    ready: raw.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false,
    outOfService: raw.spec?.taints?.some(({ key }) => key === "node.kubernetes.io/out-of-service") ?? false,
    volumesInUse: raw.status?.volumesInUse ?? [],
  };
}

/** Under any driver's name: a disk that another driver has mounted is in use all the same. */
export function usesVolume({ volumesInUse }: Node, volumeId: string): boolean {
  return volumesInUse.some((name) => name.toLowerCase().endsWith(`^${volumeId}`));
}
