// When a disk may be unplugged from the VM that holds it.
import type { Attacher, Call, Machine } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import type { RequestOptions } from "../kube/client.ts";
import { hiddenMachine, type DetachCheck } from "../lifecycle/attachment.ts";
import { OUT_OF_SERVICE, type Node } from "../records/node.ts";
import type { Dependent } from "./backends.ts";
import type { Cluster } from "./cluster.ts";
import { TOPICS } from "./topics.ts";
import { usersOf, type Users } from "./users.ts";

export function outOfServiceCommand({ name, taints }: Node): string {
  const isTainted = taints.some(({ key }) => key === OUT_OF_SERVICE);
  return `kubectl taint node ${name} ${OUT_OF_SERVICE}=nodeshutdown:NoExecute${isTainted ? " --overwrite" : ""}`;
}

/** A disk, under every name that the back end has for it. */
export interface Disk {
  volumeId: string;
  aliases?: readonly string[];
}

function heldBy({ name, id }: Machine, { volumeId }: Disk, cause: string, fix: string): Failure {
  return new Failure("InUse", `disk ${volumeId} is attached to VM ${name} (${id}), ${cause}`, { fix });
}

export function usersOfDisk(cluster: Cluster, { volumeId, aliases = [] }: Disk): Users {
  return usersOf(cluster, { references: [volumeId, ...aliases] });
}

function isRequestedOn({ attachments }: Users, { name }: Node): boolean {
  return attachments.some(({ nodeName, deleting }) => !deleting && nodeName === name);
}

function isListedOn({ nodes }: Users, node: Node): boolean {
  return nodes.some(({ name }) => name === node.name);
}

/** Whether a pod on this node uses the disk or waits for it. Kubelet lists a volume as soon as a pod wants it. */
export function isWantedOn(users: Users, node: Node): boolean {
  return (node.ready && isListedOn(users, node)) || isRequestedOn(users, node);
}

/**
 * Why a disk must not be unplugged from a machine, if it must not. "Down" is the back end's word and never the Node's
 * condition, because a node that is cut off may still be writing.
 */
export function checkDetach(
  cluster: Cluster,
  machine: Machine,
  nodes: readonly Node[],
  disk: Disk,
): Failure | undefined {
  const held = (cause: string, fix: string): Failure => heldBy(machine, disk, cause, fix);
  const users = usersOfDisk(cluster, disk);
  const requester = nodes.find((node) => isRequestedOn(users, node));
  if (requester) {
    return held(
      `where Kubernetes still wants it for node ${requester.name}`,
      "Stop the pod that uses the volume on that node; a disk serves one node at a time.",
    );
  }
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
    if (isListedOn(users, node)) {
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
  disk: Disk,
): Failure | undefined {
  if (nodes.length > 0) return checkDetach(cluster, machine, nodes, disk);
  return heldBy(
    machine,
    disk,
    "which is not a node of this cluster",
    "Once nothing there uses it, detach it from that VM by hand; Stowage never takes a disk from such a VM.",
  );
}

/**
 * Throws if the cluster records the disk on another VM that is neither visible nor proven deleted. A back end may
 * leave such a VM out of the disk's holders, and the disk would then be attached to two.
 */
export async function requireNoHiddenHolder(
  cluster: Cluster,
  attacher: Attacher,
  target: Disk & { machineId: string },
  call: Call,
): Promise<void> {
  const { attachments, pvs } = usersOfDisk(cluster, target);
  const records = [...attachments.flatMap(({ record }) => record ?? []), ...pvs.flatMap((pv) => pv.leftDisks ?? [])];
  for (const record of records.filter(({ machineId }) => machineId !== target.machineId)) {
    if ((await attacher.machine(record.machineId, call)) || (await attacher.wasDeleted(record, call))) continue;
    const { message, fix } = hiddenMachine(record.machineId);
    throw new Failure("InUse", `another VM may still have disk ${target.volumeId}: ${message}`, { fix });
  }
}

export async function identifyDisk(attacher: Attacher, volumeId: string, call: Call): Promise<Disk> {
  return { volumeId, aliases: (await attacher.aliasesOf?.(volumeId, call)) ?? [] };
}

/** One of the checks above, as the lifecycle takes it. Unplugging can cost data, so it never rests on a cached Node. */
export function onFreshNodes(
  check: typeof checkDetach,
  { cluster, attacher, volumeId, aliases }: Disk & { cluster: Cluster; attacher: Attacher },
  task: Dependent,
  options: RequestOptions,
): DetachCheck {
  let disk: Disk | undefined = aliases && { volumeId, aliases };
  return async (machine) => {
    disk ??= await identifyDisk(attacher, volumeId, { signal: task.interrupt });
    const cached = cluster.nodesOn(attacher, machine.id);
    for (const { name } of cached) task.dependsOn(TOPICS.node(name));
    // Each read also brings the cache up to date, which is where the check finds the volume's users.
    const fresh = await Promise.all(cached.map((node) => cluster.nodes.fetch(node, options)));
    const nodes = fresh.flatMap((node) => (node && attacher.machineIdsOf(node).includes(machine.id) ? [node] : []));
    const failure = check(cluster, machine, nodes, disk);
    if (failure) throw failure;
  };
}
