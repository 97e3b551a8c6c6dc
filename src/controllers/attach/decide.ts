import type { Machine } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import type { Attachment } from "../../records/attachment.ts";
import { usesVolume, type Node } from "../../records/node.ts";
import type { Cluster } from "../../cluster/cluster.ts";

export type AttachmentStep =
  | { do: "nothing"; why: string }
  | { do: "attach" }
  /** The retired driver attached it, and recorded too little for a detach after the Node or the PV is gone. */
  | { do: "adopt" }
  | { do: "detach" };

export function decideAttachment(cluster: Cluster, attachment: Attachment): AttachmentStep {
  if (attachment.attacher !== cluster.names.csiDriver) return { do: "nothing", why: "another driver serves it" };
  const held = attachment.finalizers.length > 0;
  if (attachment.deleting) return held ? { do: "detach" } : { do: "nothing", why: "it is detached" };
  if (!attachment.attached) return { do: "attach" };
  return held && !attachment.record ? { do: "adopt" } : { do: "nothing", why: "it is attached" };
}

/**
 * Why a disk must not be unplugged from a machine, if it must not. "Down" is the back end's word and never the Node's
 * condition, because a node that is cut off may still be writing.
 */
export function checkDetach(machine: Machine, nodes: readonly Node[], volumeId: string): Failure | undefined {
  const held = `disk ${volumeId} is attached to VM ${machine.name} (${machine.id})`;
  const object = (cause: string, fix: string): Failure => new Failure("InUse", `${held}, ${cause}`, { fix });
  if (machine.power === "down") return undefined;
  if (machine.power === "busy") {
    return object(
      `whose status is ${machine.status}`,
      "Wait until the VM is up or down, or power it off in the engine.",
    );
  }
  if (nodes.length === 0) {
    return object(
      "which is running but has no Node",
      "Shut the VM down, or unmount the disk and detach it in the engine.",
    );
  }
  for (const node of nodes.filter(({ outOfService }) => !outOfService)) {
    if (!node.ready) {
      return object(
        `which is running while its node ${node.name} is not Ready, so it may still be writing`,
        `Shut the VM down. Or, if you are sure that it is not writing: kubectl taint node ${node.name} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`,
      );
    }
    if (usesVolume(node, volumeId)) {
      return object(`and node ${node.name} is still using it`, "Stop the pod that uses the volume on that node.");
    }
  }
  return undefined;
}

/** Why a disk must not be freed from a machine that it was not asked to leave, if it must not. */
export function checkForceDetach(
  cluster: Cluster,
  machine: Machine,
  nodes: readonly Node[],
  volumeId: string,
): Failure | undefined {
  const held = `disk ${volumeId} is attached to VM ${machine.name} (${machine.id})`;
  if (nodes.length === 0) {
    return new Failure("InUse", `${held}, which is not a node of this cluster`, {
      fix: "Detach it from that VM in the engine; Stowage never takes a disk from such a VM.",
    });
  }
  const wanted = cluster
    .attachmentsUsing(volumeId)
    .find(({ nodeName, deleting }) => !deleting && nodes.some(({ name }) => name === nodeName));
  if (wanted) {
    return new Failure("InUse", `${held}, where Kubernetes still wants it for node ${wanted.nodeName}`, {
      fix: "Stop the pod that uses the volume on that node; a disk serves one node at a time.",
    });
  }
  return checkDetach(machine, nodes, volumeId);
}
