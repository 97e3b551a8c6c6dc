import type { Claim } from "../records/claim.ts";
import { claimKeyOf, isKnown } from "../records/volume.ts";
import { decideClaim } from "./claim-decision.ts";
import type { Cluster } from "./cluster.ts";
import type { Context } from "./controller.ts";
import type { Readings } from "./metrics.ts";
import { isDoomed } from "./volume-decision.ts";

/** The claims that Kubernetes has asked us to provision and that have no volume yet. */
export function waitingClaims(cluster: Cluster): Claim[] {
  return [...cluster.claims.values()].filter(({ assigned, volumeName }) => assigned && !volumeName);
}

export function backlogOf(cluster: Cluster): Pick<Readings, "waitingClaims" | "oldestWaitSeconds" | "stuckDeletes"> {
  const now = Date.now();
  const waiting = waitingClaims(cluster);
  const oldest = waiting.reduce((earliest, { request }) => Math.min(earliest, request?.createdAt ?? now), now);
  const stuck = [...cluster.volumes.values()].filter(
    (volume) => isKnown(volume) && volume.details.lastFailure && isDoomed(cluster, volume),
  );
  return { waitingClaims: waiting.length, oldestWaitSeconds: (now - oldest) / 1000, stuckDeletes: stuck.length };
}

/** Tells the API client how far behind the PV controller is, so that events and finalizers wait for a burst to bind. */
export function trackBinderBacklog({ client, cluster, shift }: Context): void {
  const waiting = new Set<string>();
  const review = (key = ""): void => {
    const claim = cluster.claims.get(key);
    const step = claim && decideClaim(cluster, claim);
    if (step?.do === "wait" && step.onBinder) waiting.add(key);
    else waiting.delete(key);
    client.traffic.setBacklog(waiting.size);
  };
  cluster.claims.subscribe(shift.signal, review);
  cluster.volumes.subscribe(shift.signal, (_, after) => review(after?.details && claimKeyOf(after.details)));
  cluster.classes.subscribe(shift.signal, () => waiting.forEach(review));
  shift.signal.addEventListener("abort", () => client.traffic.setBacklog(0));
}
