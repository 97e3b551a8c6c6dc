import type { Cluster } from "../../cluster/cluster.ts";
import { usersOf } from "../../cluster/users.ts";
import type { Attachment } from "../../records/attachment.ts";
import { outOfServiceTaint, taintValueOf, type Node } from "../../records/node.ts";

/** By then Kubernetes has evicted every pod that does not tolerate the taint. */
const EVICTION_MS = 60_000;

export type NodeStep =
  | { do: "nothing" }
  /** It is not Ready and holds disks of ours. Only the back end knows whether it may still be writing. */
  | { do: "check-machine"; attachments: Attachment[] }
  /** It is back, but still has attachments from before. `stuck` is one that will not go without help. */
  | { do: "wait"; stuck?: Attachment }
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
  const isEvicted = now - taint.addedAt > EVICTION_MS;
  const servesTolerantPod = ({ deleting, volumeName = "" }: Attachment): boolean => {
    const pv = !deleting && isEvicted && cluster.pvs.get(volumeName);
    return pv ? usersOf(cluster, pv).nodes.some(({ name }) => name === node.name) : false;
  };
  const old = attachments.filter((attachment) => !servesTolerantPod(attachment));
  if (old.length === 0) return { do: "remove-taint" };
  return { do: "wait", stuck: old.find(({ deleting, lastFailure }) => (deleting ? lastFailure : isEvicted)) };
}
