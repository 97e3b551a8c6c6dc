import type { Attacher } from "../../backends/backend.ts";
import { mapLimited } from "../../base/async.ts";
import { findMachine } from "../../lifecycle/attachment.ts";
import type { Node } from "../../records/node.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { failed, isFailure, note, ok, outcomeOf, problem, type Entry, type Verdict } from "../../cluster/findings.ts";

const PARALLEL_NODES = 8;
const FIX = "Keep pods that use its disks off this node, or check that the Secret's user may see the node's VM.";

/** A disk can only be attached to a Node that is a VM of its back end. */
export async function checkNodes(view: ClusterView, attachers: readonly Attacher[]): Promise<Entry[]> {
  if (attachers.length === 0) return [];
  const nodes = [...view.nodes.values()];
  let done = 0;
  const judged = await mapLimited(nodes, PARALLEL_NODES, async (node) => {
    const verdict = await judge(view, node, attachers);
    view.caller.progress(`Looking up the nodes' VMs: ${++done} of ${nodes.length}`);
    return { subject: node.name, verdict };
  });
  // A cluster may mix in other machines. It is at fault only if it has nothing else.
  const hasVm = judged.some(({ verdict }) => typeof verdict !== "string");
  return judged.map(({ subject, verdict }) => ({
    group: "Nodes",
    subject,
    code: "vm",
    ...(typeof verdict === "string" ? (hasVm ? note : problem)(verdict, FIX) : verdict),
  }));
}

/** Text says why the node is no VM of these back ends. */
async function judge(view: ClusterView, node: Node, attachers: readonly Attacher[]): Promise<Verdict | string> {
  const [firstId] = attachers.flatMap((attacher) => attacher.machineIdsOf(node));
  if (!firstId) return "it reports no system UUID";
  const twins = new Set(attachers.flatMap((attacher) => view.nodesOn(attacher, firstId).map(({ name }) => name)));
  if (twins.size > 1) {
    return problem(
      `nodes ${[...twins].join(" and ")} share system UUID ${firstId}`,
      "Delete the Node that is out of date.",
    );
  }
  const answers = await Promise.all(attachers.map((attacher) => outcomeOf(findMachine(attacher, node, view.call))));
  const answer = answers.find((one) => one && !isFailure(one)) ?? answers.find(isFailure);
  if (!answer) return `the back end has no VM with its system UUID ${firstId}`;
  if (isFailure(answer)) return failed(answer);
  if (answer.misconfiguration) return failed(answer.misconfiguration);
  return (answer.power === "up" ? ok : note)(`VM ${answer.name} is ${answer.status}`);
}
