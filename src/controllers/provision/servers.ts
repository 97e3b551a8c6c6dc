// Which server makes a claim's volume, where its class spans several.
import type { Backend } from "../../backends/backend.ts";
import { backendRefOf, type BackendRef } from "../../cluster/endpoints.ts";
import type { Task } from "../../kube/work-queue.ts";
import type { Claim } from "../../records/claim.ts";
import { matches } from "../../records/node.ts";
import type { Context } from "../controller.ts";
import { Zones } from "../zones/controller.ts";
import type { ClaimStep } from "./decide.ts";
import { readSource } from "./source-protection.ts";

type Create = Extract<ClaimStep, { do: "create" }>;

/** The step, narrowed to the server that has the claim's source, or else one of its nodes and room for its class. */
export async function onServer(context: Context, claim: Claim, step: Create, task: Task): Promise<Create> {
  const { allowlist, backends, cluster, report, shared } = context;
  const { source, storageClass } = step;
  const steps = cluster.serversOf(step.config).map((config) => ({ ...step, config, backendRef: backendRefOf(config) }));
  const [first = step, second] = steps;
  if (!second) return first;

  const call = { signal: task.interrupt };
  const selected = cluster.nodes.get(claim.request?.selectedNode ?? "");
  const allowed = [...cluster.nodes.values()].filter((node) => matches(node, storageClass.topologies ?? [{}]));
  const suits = async (backend: Backend, backendRef: BackendRef): Promise<boolean> => {
    if (source) return (await readSource(backend, source, call)) !== undefined;
    for (const node of selected ? [selected] : allowed) {
      if (!backend.topology || !(await shared(Zones).labelsOf(node, backendRef, backend.topology, call))) continue;
      if ((await backend.freeBytes(step.config.settings, { ...call, nodes: () => [node] })) > 0) return true;
    }
    return false;
  };
  const backendRefs = steps.map(({ backendRef }) => backendRef);
  const chosen = await report.step("locate", "choose one of the class's servers", async () => {
    for (const backendRef of backendRefs) await allowlist.ensure(storageClass.name, backendRef);
    return backends.firstAnswer(backendRefs, task, async (backend, backendRef) =>
      (await suits(backend, backendRef)) ? backendRef : undefined,
    );
  });
  // Where none suits, the first one's own checks say why.
  return steps.find(({ backendRef }) => backendRef === chosen) ?? first;
}
