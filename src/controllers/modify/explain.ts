import { modifierOf } from "../../backends/backend-type.ts";
import { adviseOnAttributes } from "../../cluster/attributes.ts";
import { failed, isFailure, next, note, outcomeOf, recorded, type Finding } from "../../cluster/findings.ts";
import { reach } from "../../cluster/probe.ts";
import type { ClusterView } from "../../cluster/view.ts";
import type { Claim } from "../../records/claim.ts";
import { decideModification, type ModifyStep } from "./decide.ts";

export async function modificationSteps(view: ClusterView, claim: Claim): Promise<Finding[]> {
  let step = decideModification(view, claim);
  if (step.do === "locate")
    step = decideModification(view, claim, await view.backends.locateMounted(step.pv, view.task));
  switch (step.do) {
    case "nothing":
    case "locate":
      return [];
    case "wait":
      view.require(view.attributesClasses);
      return [next(step.do, note(`Stowage waits: ${step.why}`), false)];
    case "refuse":
      return [next(step.do, failed(step.failure), false)];
    case "modify": {
      const what = `Stowage changes volume ${step.record.id} to VolumeAttributesClass ${step.target}`;
      return [next(step.do, note(what)), ...(await obstacles(view, claim, step))];
    }
    case "report":
      return [next(step.do, note(`Stowage notes on the claim that it has VolumeAttributesClass ${step.target}`))];
    case "cancel":
      return [next(step.do, note("Stowage removes the change that was called off from the claim's status"))];
  }
}

/** What the back end would refuse now. Some failures show only when a change is sent, so the last one counts too. */
async function obstacles(
  view: ClusterView,
  { attributes }: Claim,
  { pv, record, value, target }: Extract<ModifyStep, { do: "modify" }>,
): Promise<Finding[]> {
  const reached = await reach(view, record);
  if ("obstacle" in reached) return [reached.obstacle];
  const wanted = { value, isShared: pv.details.csi?.isShared ?? false };
  const left = await outcomeOf(modifierOf(reached.backend).plan(record, wanted, view.call));
  if (isFailure(left)) return [{ subject: "back end", code: "back-end", ...failed(adviseOnAttributes(left)) }];
  const error = left && attributes?.target === target && attributes.error;
  return error ? [{ subject: "last failure", code: "last-failure", ...recorded(error) }] : [];
}
