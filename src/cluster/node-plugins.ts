// Whether nodes can mount this deployment's CSI volumes, going by what kubelet has put on each Node.
import { Failure } from "../base/failure.ts";
import type { Node } from "../records/node.ts";
import type { Cluster } from "./cluster.ts";

export const INSTALL_PLUGIN =
  "Install the node plugin: set the chart's node.enabled to true, or apply manifests/node. If its pods are running, set node.kubeletRoot to kubelet's --root-dir.";

export function hasPlugin({ names }: Cluster, { csiDrivers }: Node): boolean {
  return csiDrivers.includes(names.csiDriver ?? "");
}

/** A Node on which no kubelet has ever reported runs no pods, and so needs no plugin. */
export function nodesWithKubelet({ nodes }: Cluster): Node[] {
  return [...nodes.values()].filter(({ hasKubelet }) => hasKubelet);
}

/** Why no pod could mount a CSI volume of ours, on that node or else on any. */
export function missingPlugin(cluster: Cluster, nodeName?: string): Failure | undefined {
  const nodes = nodesWithKubelet(cluster);
  const lacking = (where: string, fix: string): Failure =>
    new Failure("NotFound", `${where}, so a pod cannot mount the volume`, { fix });
  const { csiDriver } = cluster.names;
  if (nodes.length > 0 && !nodes.some((node) => hasPlugin(cluster, node))) {
    return lacking(`no node has registered CSI driver ${csiDriver}`, INSTALL_PLUGIN);
  }
  const node = nodes.find(({ name }) => name === nodeName);
  if (!node || hasPlugin(cluster, node)) return undefined;
  return lacking(
    `node ${nodeName} has not registered CSI driver ${csiDriver}`,
    "Run stowage doctor, which checks the plugin on each node. Or keep the pod off that node.",
  );
}
