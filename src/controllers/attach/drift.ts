// How what is attached can differ from what Kubernetes wants. The periodic check, `audit` and `explain` all ask here.
import type { Attacher, Machine } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { usersOfDisk, type Disk } from "../../cluster/holders.ts";
import type { Attachment } from "../../records/attachment.ts";
import type { Node } from "../../records/node.ts";
import type { PV } from "../../records/pv.ts";

const REATTACHES = "Stowage attaches it again by itself. Then restart the pod if it cannot use the volume.";

/** Present if the attachment's Node now runs on another VM than the one that its disk was attached to. */
export function replacedMachine(
  cluster: Cluster,
  attacher: Attacher,
  { nodeName, record }: Attachment,
): Failure | undefined {
  const ids = attacher.machineIdsOf(cluster.nodes.get(nodeName) ?? {});
  if (!record || ids.length === 0 || ids.includes(record.machineId)) return undefined;
  const cause = `node ${nodeName} now runs on VM ${ids[0]}, but disk ${record.volumeId} was attached to VM ${record.machineId}`;
  return new Failure("Conflict", cause, {
    fix: "Stowage moves the disk by itself, once the node is Ready, its new VM is visible, and the old VM is off or deleted.",
  });
}

export function missingDisk({ nodeName }: Attachment): Failure {
  const cause = `the VolumeAttachment says attached, but the VM of node ${nodeName} does not have the disk`;
  return new Failure("Conflict", cause, { fix: REATTACHES });
}

/** Why an attachment that says attached is untrue, if it is. `holders` is absent if the disk is not visible. */
export function checkAttached(
  cluster: Cluster,
  attacher: Attacher,
  attachment: Attachment,
  holders: readonly Machine[] | undefined,
): Failure | undefined {
  const { attached, deleting, record } = attachment;
  if (!attached || deleting || !record) return undefined;
  const isMissing = holders?.every(({ id }) => id !== record.machineId);
  return replacedMachine(cluster, attacher, attachment) ?? (isMissing ? missingDisk(attachment) : undefined);
}

export type Stray =
  /** A PV records it, and so it is unplugged as soon as nothing on that node wants it. */
  | { is: "recorded"; failure: Failure }
  /** Stowage has yet to record it on this PV. */
  | { is: "freeable"; failure: Failure; pv: PV; node: Node }
  | { is: "foreign"; failure: Failure };

/** What it means that this VM holds the disk. `undefined` if an attachment accounts for it, or could not. */
export function judgeHolder(cluster: Cluster, attacher: Attacher, disk: Disk, holder: Machine): Stray | undefined {
  const { pvs, attachments } = usersOfDisk(cluster, disk);
  // A FlexVolume is attached with no VolumeAttachment to show for it.
  if (!pvs.every(({ details }) => details?.csi)) return undefined;
  const isOnHolder = ({ record, nodeName }: Attachment): boolean =>
    record?.machineId === holder.id || attacher.machineIdsOf(cluster.nodes.get(nodeName) ?? {}).includes(holder.id);
  if (attachments.some(isOnHolder)) return undefined;

  const cause = `disk ${disk.volumeId} is attached to VM ${holder.name} (${holder.id}) with no VolumeAttachment`;
  const failure = (fix: string): Failure => new Failure("Conflict", cause, { fix });
  const freed = failure(
    "Stowage detaches it by itself once its node no longer uses it. Do not remove the VM until then.",
  );
  if (pvs.some(({ leftDisks }) => leftDisks?.some(({ machineId }) => machineId === holder.id))) {
    return { is: "recorded", failure: freed };
  }
  const [node] = cluster.nodesOn(attacher, holder.id);
  // A hand-written PV can name a disk that the node's VM has for its own use, such as its boot disk.
  const pv = pvs.find(({ source, details }) => details?.record?.id === source && !details?.isStatic);
  if (node && pv) return { is: "freeable", failure: freed, pv, node };
  return { is: "foreign", failure: failure("Make sure that nothing there has it mounted, and detach it by hand.") };
}
