import type { Cluster } from "../../cluster/cluster.ts";
import type { Attachment } from "../../records/attachment.ts";
import { listsInUse, outOfServiceTaint, taintValueOf, type Node } from "../../records/node.ts";

/** By then Kubernetes has evicted every pod that does not tolerate the taint. */
const EVICTION_MS = 60_000;

export type NodeStep =
  | { do: "nothing" }
  /** It is not Ready and holds disks of ours. Only the back end knows whether it may still be writing. */
  | { do: "check-machine"; attachments: Attachment[] }
  /** It is back, but not all that it held before has left it. */
  | { do: "wait" }
  | { do: "remove-taint" };

export function decideNode(cluster: Cluster, node: Node, now = Date.now()): NodeStep {
  const taint = outOfServiceTaint(node);
  if (node.ready && !taint) return { do: "nothing" };
  const attachments = cluster
    .attachmentsOnNode(node.name)
    .filter(({ attacher }) => attacher === cluster.names.csiDriver);
  if (!taint) {
    const disks = attachments.filter(({ record }) => record);
    return disks.length > 0 ? { do: "check-machine", attachments: disks } : { do: "nothing" };
  }
  if (taint.value !== taintValueOf(cluster.names) || !node.ready) return { do: "nothing" };
  const servesTolerantPod = ({ deleting, volumeName = "" }: Attachment): boolean =>
    !deleting && now - taint.addedAt > EVICTION_MS && listsInUse(node, cluster.pvs.get(volumeName)?.references ?? []);
  return { do: attachments.every(servesTolerantPod) ? "remove-taint" : "wait" };
}
