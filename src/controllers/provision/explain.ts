import { UNINTERRUPTED } from "../../base/async.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { failed, next, note, problem, type Finding, type Verdict } from "../../cluster/findings.ts";
import { Peers } from "../../cluster/peers.ts";
import { obstaclesAt, probeClass } from "../../cluster/probe.ts";
import type { ClusterView } from "../../cluster/view.ts";
import type { Claim } from "../../records/claim.ts";
import { decideClaim } from "./decide.ts";
import { whyNeverBound } from "./explain-binding.ts";
import { looksMeantForUs, nameMismatch } from "./name-mismatch.ts";

export async function claimSteps(view: ClusterView, claim: Claim): Promise<Finding[]> {
  const step = decideClaim(view, claim);
  const due = (what: string): Finding => next(step.do, note(what));
  switch (step.do) {
    case "nothing":
    case "wait":
      return claim.phase === "Bound" && !claim.deleting ? [] : [await idleStep(view, claim, step)];
    case "refuse":
      return [next(step.do, failed(step.failure), false)];
    case "trigger-resync":
      return [due("Stowage prompts Kubernetes to look at the claim again, since its class came later")];
    case "reschedule":
      return [due(`Stowage hands the claim back to the scheduler, since node ${step.node} is gone`)];
    case "create": {
      // The back ends work with any clock, so skew is never why a claim waits.
      const findings = await probeClass(view, step.config);
      const obstacles = findings.filter(({ status, code }) => status !== "ok" && code !== "clock");
      return [
        due(
          `Stowage creates a ${formatQuantity(claim.bytes)} volume on ${view.describe(step.backendRef)}${step.source ? `, from ${step.source.kind} ${step.source.id}` : ""}`,
        ),
        ...obstacles,
      ];
    }
    case "settle": {
      const what = `A create has been begun on ${view.describe(step.backendRef)}. Stowage waits for it, or finds out whether it made a volume, before it tries again or lets the claim go`;
      return [due(what), ...(await obstaclesAt(view, step.backendRef))];
    }
    case "release":
      return [due("Stowage removes its finalizer and notes from the claim")];
  }
}

/** Stowage has nothing to do, so this says who has. */
async function idleStep(view: ClusterView, claim: Claim, step: { do: string; why: string }): Promise<Finding> {
  const why = `Stowage ${step.do === "wait" ? "waits" : "does nothing"}: ${step.why}`;
  const isOwnAndWaiting = !claim.deleting && !claim.volumeName && view.ownClassOf(claim) !== undefined;
  return next(step.do, await judgeIdle(view, claim, why), isOwnAndWaiting);
}

async function judgeIdle(view: ClusterView, claim: Claim, why: string): Promise<Verdict> {
  const { namespace, name, className, volumeName } = claim;
  if (claim.deleting) {
    return note(
      `${why}. Kubernetes keeps it while a pod uses it`,
      `See who does: kubectl -n ${namespace} describe pvc ${name}`,
    );
  }
  if (volumeName) {
    const volume = view.pvs.get(volumeName);
    if (volume && claim.phase !== "Lost")
      return (await whyNeverBound(view, claim, volume)) ?? note(`${why}. Kubernetes binds the two`);
    const fix =
      "Finish a migration that was cut off with stowage migrate --apply, or find the volume with stowage audit.";
    return problem(`${why}, which ${volume ? "now belongs to another claim" : "does not exist"}`, fix);
  }
  if (!className) return problem(why, "Recreate the claim with a storageClassName, or create a PV that fits it.");
  const storageClass = view.classes.get(className);
  if (!storageClass) return problem(why, "Create that class, or recreate the claim with one that exists.");
  if (storageClass.provisioner === view.names.provisioner) return note(why);
  const [peer] = new Peers(view, UNINTERRUPTED).serving(storageClass.provisioner);
  if (peer) {
    const command = `stowage explain ${claim.key} -n ${peer.namespace} --provisioner ${storageClass.provisioner}`;
    return note(`${why}, which the Stowage in namespace ${peer.namespace} serves`, `Ask that one: ${command}`);
  }
  if (looksMeantForUs(view, storageClass)) return failed(nameMismatch(view, storageClass));
  return note(`${why}, so the claim is not ours`, "If it stays Pending, check that this provisioner is running.");
}
