import { formatQuantity } from "../../base/quantity.ts";
import { failed, next, note, type Finding } from "../../cluster/findings.ts";
import { obstaclesAt } from "../../cluster/probe.ts";
import type { ClusterView } from "../../cluster/view.ts";
import type { Claim } from "../../records/claim.ts";
import { decideExpansion } from "./decide.ts";

export async function expansionSteps(view: ClusterView, claim: Claim): Promise<Finding[]> {
  const step = decideExpansion(view, claim);
  switch (step.do) {
    case "nothing":
      return [];
    case "refuse":
      return [next(step.do, failed(step.failure), false)];
    case "grow": {
      const record = step.record ?? (await view.backends.locateMounted(step.pv, view.task));
      const what = `Stowage grows volume ${record.id} to ${formatQuantity(step.bytes)}`;
      return [next(step.do, note(what)), ...(await obstaclesAt(view, record))];
    }
    case "node-expansion-pending":
      return [next(step.do, note(step.message))];
    case "wait":
      return [next(step.do, note(step.why), false)];
    case "report":
      return [next(step.do, note(`Stowage sets the claim's capacity to ${formatQuantity(step.bytes)}`))];
  }
}
