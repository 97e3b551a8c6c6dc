import type { V1Node } from "@kubernetes/client-node";
import type { NodeIdentity } from "../backends/backend.ts";
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";

export interface Node extends Stored, NodeIdentity {
  ready: boolean;
  bootId?: string;
  /** An administrator has sworn that the node is shut down. */
  outOfService: boolean;
  volumesInUse: readonly string[];
}

export function readNode(raw: Wire<V1Node>): Node {
  return {
    ...identityOf(raw),
    systemUuid: raw.status?.nodeInfo?.systemUUID.trim().toLowerCase() || undefined,
    bootId: raw.status?.nodeInfo?.bootID || undefined,
    providerId: raw.spec?.providerID || undefined,
    ready: raw.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false,
    outOfService: raw.spec?.taints?.some(({ key }) => key === "node.kubernetes.io/out-of-service") ?? false,
    volumesInUse: raw.status?.volumesInUse ?? [],
  };
}

/**
 * Whether kubelet has mounted the volume or is about to, under any driver. It lists a CSI volume as `driver^handle`,
 * an iSCSI one as `portal:iqn:lun`, and others by an id or their PV's name. Case is ignored, to err towards "in use".
 */
export function listsInUse({ volumesInUse }: Node, references: readonly string[]): boolean {
  const endings = references.flatMap((one) => ["^", ":", "/"].map((mark) => mark + one.toLowerCase()));
  const forms = volumesInUse.flatMap((name) => [name, name.replace(/@.*/, "")]);
  return forms.some((name) => endings.some((ending) => name.toLowerCase().endsWith(ending)));
}
