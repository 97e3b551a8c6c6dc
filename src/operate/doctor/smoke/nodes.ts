import type { V1Node, V1PersistentVolume } from "@kubernetes/client-node";
import { failed, isFailure, problem, unchecked, type Verdict } from "../../../cluster/findings.ts";
import { hasPlugin, missingPlugin, nodesWithKubelet } from "../../../cluster/node-plugins.ts";
import type { ClusterView } from "../../../cluster/view.ts";
import { listAll } from "../../../cluster/view.ts";
import { NODES, PVS } from "../../../kube/resources.ts";
import { pvNameFor, type Claim } from "../../../records/claim.ts";
import { matches, type Node } from "../../../records/node.ts";
import type { StorageClass } from "../../../records/storage-class.ts";

/** The nodes that could run a pod with a volume of that class, the best first, or else why there is none. */
export async function chooseNodes(
  view: ClusterView,
  { config, topologies }: StorageClass,
  lackingVm: ReadonlySet<string>,
): Promise<[Node, ...Node[]] | Verdict> {
  if (nodesWithKubelet(view).length === 0) return unchecked("no node has a kubelet to run a pod", "Add a node.");
  const access = isFailure(config) ? undefined : config.backendType.access;
  const noPlugin = access?.needsNodePlugin && missingPlugin(view);
  if (noPlugin) return failed(noPlugin);
  const listed = await listAll<V1Node>(view.client, { resource: NODES });
  const cordoned = new Set(listed.filter(({ spec }) => spec?.unschedulable).map(({ metadata }) => metadata.name));
  const isFit = (node: Node): boolean => {
    if (!node.ready || cordoned.has(node.name) || node.taints.some(({ effect }) => effect === "NoExecute"))
      return false;
    if (access?.needsNodePlugin && !hasPlugin(view, node)) return false;
    if (access?.isHotPlugged && lackingVm.has(node.name)) return false;
    return !topologies?.length || matches(node, topologies);
  };
  const [best, ...others] = nodesWithKubelet(view)
    .filter(isFit)
    .toSorted((one, other) => one.taints.length - other.taints.length);
  if (best) return [best, ...others];
  return problem(
    "no Ready node can use a volume of this class",
    "Fix the problems that doctor lists under Nodes and Node plugin.",
  );
}

/** Those of the nodes that the affinity of a claim's PV allows. */
export async function nodesReaching(view: ClusterView, claim: Claim, nodes: readonly Node[]): Promise<Node[]> {
  const pv = await view.client.get<V1PersistentVolume>({ resource: PVS, name: pvNameFor(claim) });
  const affinity = pv?.spec?.nodeAffinity?.required?.nodeSelectorTerms.map(({ matchExpressions = [] }) =>
    Object.fromEntries(matchExpressions.map(({ key, values = [] }) => [key, values])),
  );
  return nodes.filter((node) => !affinity || matches(node, affinity));
}
