import type { Attacher } from "../../backends/backend.ts";
import { mapLimited } from "../../base/async.ts";
import type { Node } from "../../records/node.ts";
import { failed, isFailure, note, ok, outcomeOf, problem, type Entry, type Verdict } from "../report.ts";
import type { ClusterView } from "../cluster-view.ts";

const PARALLEL_NODES = 8;
const FIX = "Keep pods that use its disks off this node, or check that the engine's user may see the node's VM.";

/** A disk can only be attached to a Node that is a VM of its back end. */
export async function checkNodes(view: ClusterView, attachers: readonly Attacher[]): Promise<Entry[]> {
  if (attachers.length === 0) return [];
  const nodes = [...view.nodes.values()];
  let done = 0;
  return mapLimited(nodes, PARALLEL_NODES, async (node) => {
    const verdict = await judge(view, node, attachers);
    view.caller.progress(`Looking up the nodes' VMs: ${++done} of ${nodes.length}`);
    return { group: "Nodes", subject: node.name, code: "vm", ...verdict };
  });
}

async function judge(view: ClusterView, { machineId }: Node, attachers: readonly Attacher[]): Promise<Verdict> {
  if (!machineId) return problem("it reports no system UUID", "Check that kubelet is running there.");
  const twins = view.nodesOnMachine(machineId).map(({ name }) => name);
  if (twins.length > 1) {
    return problem(
      `nodes ${twins.join(" and ")} share system UUID ${machineId}`,
      "Delete the Node that is out of date.",
    );
  }
  const answers = await Promise.all(attachers.map((attacher) => outcomeOf(attacher.machine(machineId, view.call))));
  const answer = answers.find((one) => one && !isFailure(one)) ?? answers.find(isFailure);
  if (!answer) return problem(`the back end has no VM with its system UUID ${machineId}`, FIX);
  if (isFailure(answer)) return failed(answer);
  return (answer.power === "up" ? ok : note)(`VM ${answer.name} is ${answer.status}`);
}
