// When a disk may be unplugged from the VM that holds it.
import type { Attacher, Machine } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import type { RequestOptions } from "../kube/client.ts";
import type { DetachCheck } from "../lifecycle/attachment.ts";
import { listsInUse, OUT_OF_SERVICE, type Node } from "../records/node.ts";
import type { Dependent } from "./backends.ts";
import type { Cluster } from "./cluster.ts";
import { TOPICS } from "./topics.ts";

export function nodesOn(cluster: Cluster, attacher: Attacher, machineId: string): Node[] {
  return [...cluster.nodes.values()].filter((node) => attacher.machineIdsOf(node).includes(machineId));
}

export function outOfServiceCommand({ name, taints }: Node): string {
  const isTainted = taints.some(({ key }) => key === OUT_OF_SERVICE);
  return `kubectl taint node ${name} ${OUT_OF_SERVICE}=nodeshutdown:NoExecute${isTainted ? " --overwrite" : ""}`;
}

function heldBy({ name, id }: Machine, volumeId: string, cause: string, fix: string): Failure {
  return new Failure("InUse", `disk ${volumeId} is attached to VM ${name} (${id}), ${cause}`, { fix });
}

/** Every name under which a Node may list the volume. */
function namesOf(cluster: Cluster, volumeId: string): string[] {
  return [volumeId, ...cluster.pvsReferringTo([volumeId]).flatMap(({ name, references }) => [name, ...references])];
}

/**
 * Why a disk must not be unplugged from a machine, if it must not. "Down" is the back end's word and never the Node's
 * condition, because a node that is cut off may still be writing.
 */
export function checkDetach(
  cluster: Cluster,
  machine: Machine,
  nodes: readonly Node[],
  volumeId: string,
): Failure | undefined {
  const held = (cause: string, fix: string): Failure => heldBy(machine, volumeId, cause, fix);
  if (machine.power === "down") return undefined;
  if (machine.power === "busy") {
    return held(`whose status is ${machine.status}`, "Wait until the VM is running or off, or power it off.");
  }
  if (nodes.length === 0) {
    return held("which is running but has no Node", "Shut the VM down, or unmount the disk and detach it by hand.");
  }
  for (const node of nodes.filter(({ outOfService }) => !outOfService)) {
    if (!node.ready) {
      return held(
        `which is running while its node ${node.name} is not Ready, so it may still be writing`,
        `Shut the VM down. Or, if you are sure that it is not writing: ${outOfServiceCommand(node)}`,
      );
    }
    if (listsInUse(node, namesOf(cluster, volumeId))) {
      return held(`and node ${node.name} is still using it`, "Stop the pod that uses the volume on that node.");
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
  const held = (cause: string, fix: string): Failure => heldBy(machine, volumeId, cause, fix);
  if (nodes.length === 0) {
    return held(
      "which is not a node of this cluster",
      "Detach it from that VM by hand; Stowage never takes a disk from such a VM.",
    );
  }
  const wanted = cluster
    .attachmentsUsing([volumeId])
    .find(({ nodeName, deleting }) => !deleting && nodes.some(({ name }) => name === nodeName));
  if (!wanted) return checkDetach(cluster, machine, nodes, volumeId);
  return held(
    `where Kubernetes still wants it for node ${wanted.nodeName}`,
    "Stop the pod that uses the volume on that node; a disk serves one node at a time.",
  );
}

/** One of the checks above, as the lifecycle takes it. Unplugging can cost data, so it never rests on a cached Node. */
export function onFreshNodes(
  check: typeof checkDetach,
  { cluster, attacher, volumeId }: { cluster: Cluster; attacher: Attacher; volumeId: string },
  task: Dependent,
  options: RequestOptions,
): DetachCheck {
  return async (machine) => {
    const cached = nodesOn(cluster, attacher, machine.id);
    for (const { name } of cached) task.dependsOn(TOPICS.node(name));
    const fresh = await Promise.all(cached.map((node) => cluster.nodes.fetch(node, options)));
    const nodes = fresh.flatMap((node) => (node && attacher.machineIdsOf(node).includes(machine.id) ? [node] : []));
    const failure = check(cluster, machine, nodes, volumeId);
    if (failure) throw failure;
  };
}
