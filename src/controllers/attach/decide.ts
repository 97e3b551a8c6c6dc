import type { Failure } from "../../base/failure.ts";
import { invalid } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { isWantedOn, usersOfDisk } from "../../cluster/holders.ts";
import type { Attachment } from "../../records/attachment.ts";
import { isDiskId } from "../../records/legacy.ts";
import type { Node } from "../../records/node.ts";
import type { ManagedPV, PV } from "../../records/pv.ts";

export type AttachmentStep =
  | { do: "nothing"; why: string }
  | { do: "attach" }
  /** A legacy driver attached it, and recorded too little for a detach after the Node or the PV is gone. */
  | { do: "adopt" }
  | { do: "detach" }
  /** A pod on that node wants the disk, so it stays plugged in. This PV records that before the attachment goes. */
  | { do: "release"; pv: PV };

/** What the controller has read for itself, and so knows better than the caches. */
export interface Seen {
  node: Node | undefined;
  aliases?: readonly string[];
}

export function decideAttachment(
  cluster: Cluster,
  attachment: Attachment,
  { node, aliases }: Seen = { node: cluster.nodes.get(attachment.nodeName) },
): AttachmentStep {
  if (attachment.attacher !== cluster.names.csiDriver) return { do: "nothing", why: "another driver serves it" };
  const held = attachment.finalizers.length > 0;
  if (!attachment.deleting) {
    if (!attachment.attached) return { do: "attach" };
    return held && !attachment.record ? { do: "adopt" } : { do: "nothing", why: "it is attached" };
  }
  if (!held) return { do: "nothing", why: "it is detached" };
  // Kubelet mounts no volume whose attachment is being deleted, so a pod that has returned waits for this one to go.
  const own = cluster.pvs.get(attachment.volumeName ?? "");
  const volumeId = attachment.record?.volumeId ?? own?.source;
  const users = volumeId ? usersOfDisk(cluster, { volumeId, aliases }) : undefined;
  const pv = node && users && isWantedOn(users, node) && [own, ...users.pvs].find((one) => one?.details?.csi);
  return pv ? { do: "release", pv } : { do: "detach" };
}

/** Why no back end could attach a PV's disk, if its handle already shows that. */
export function checkDiskId({ backendTypes }: Cluster, { name, source = "", details }: ManagedPV): Failure | undefined {
  if (details.record?.id === source || backendTypes.some((type) => isDiskId(type, source))) return undefined;
  const fix = details.missingIdFix ?? "Recreate the PV with the disk's id.";
  return invalid(`the volumeHandle of PV ${name} is not a disk id`, fix);
}
