// Takes a disk from the VM that a stored record names, for every controller that holds such a record.
import type { Attacher, Backend } from "../../backends/backend.ts";
import { invalid } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { checkDetach, onFreshNodes, outOfServiceCommand } from "../../cluster/holders.ts";
import type { Task } from "../../kube/work-queue.ts";
import { detach, type Target } from "../../lifecycle/attachment.ts";
import type { LifecycleCall } from "../../lifecycle/locks.ts";
import type { AttachmentRecord } from "../../records/attachment.ts";
import type { Context } from "../controller.ts";

export function attacherOf({ attacher }: Backend): Attacher {
  if (attacher) return attacher;
  throw invalid("this back end has no disks to attach", "Check the PV's stowage.internal/backend annotation.");
}

/** The PV's location comes first, because an administrator can correct it and an attachment's record may have none. */
export function withLocation(cluster: Cluster, record: AttachmentRecord): AttachmentRecord {
  const recorded = cluster.pvsReferringTo([record.volumeId]).map(({ details }) => details?.record);
  return { ...record, location: recorded.find((one) => one?.id === record.volumeId)?.location ?? record.location };
}

/** Resolves once the VM does not have the disk, and says whether that is because the disk no longer exists. */
export async function unplug(
  { cluster, leaderGuard }: Context,
  attacher: Attacher,
  target: Target & { nodeName: string },
  task: Task,
  call: LifecycleCall,
): Promise<{ isLost: boolean }> {
  const check = onFreshNodes(checkDetach, { ...target, cluster, attacher }, task, leaderGuard);
  const result = await detach(attacher, target, call, check);
  if (result.is !== "unproven") return { isLost: result.is === "lost" };
  // The back end shows no VM with the disk. So it is enough that the Node is gone, out of service, or on another VM.
  const node = await cluster.nodes.fetch({ name: target.nodeName }, leaderGuard);
  if (!node || node.outOfService || !attacher.machineIdsOf(node).includes(target.machineId)) return { isLost: false };
  const byHand = `If you are sure that the VM is gone, delete its Node, or run: ${outOfServiceCommand(node)}`;
  throw result.failure.with({ fix: `${result.failure.fix} ${byHand}` });
}
