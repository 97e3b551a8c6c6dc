import type { Cluster } from "../../cluster/cluster.ts";
import type { Attachment } from "../../records/attachment.ts";
import { listsInUse } from "../../records/node.ts";

export type AttachmentStep =
  | { do: "nothing"; why: string }
  | { do: "attach" }
  /** The retired driver attached it, and recorded too little for a detach after the Node or the PV is gone. */
  | { do: "adopt" }
  | { do: "detach" }
  /** A pod wants the volume on that node again, and waits for this attachment to go. The disk stays plugged in. */
  | { do: "remove-finalizer" };

export function decideAttachment(cluster: Cluster, attachment: Attachment): AttachmentStep {
  if (attachment.attacher !== cluster.names.csiDriver) return { do: "nothing", why: "another driver serves it" };
  const held = attachment.finalizers.length > 0;
  if (!attachment.deleting) {
    if (!attachment.attached) return { do: "attach" };
    return held && !attachment.record ? { do: "adopt" } : { do: "nothing", why: "it is attached" };
  }
  if (!held) return { do: "nothing", why: "it is detached" };
  // Kubelet lists a volume as soon as a pod wants it, and mounts none whose attachment is being deleted.
  const node = cluster.nodes.get(attachment.nodeName);
  const pv = cluster.pvs.get(attachment.volumeName ?? "");
  const volumeId = attachment.record?.volumeId ?? pv?.source;
  const isWanted =
    node?.ready && !node.outOfService && volumeId && listsInUse(node, [volumeId, ...(pv?.references ?? [])]);
  return { do: isWanted ? "remove-finalizer" : "detach" };
}
