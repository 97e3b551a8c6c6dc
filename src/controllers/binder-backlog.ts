import { claimKeyOf } from "../records/volume.ts";
import { decideClaim } from "./claim-decision.ts";
import type { Context } from "./controller.ts";

/** Tells the API client how far behind the PV controller is, so that events and finalizers wait for a burst to bind. */
export function trackBinderBacklog({ client, cluster, shift }: Context): void {
  const waiting = new Set<string>();
  const review = (key = ""): void => {
    const claim = cluster.claims.get(key);
    const step = claim && decideClaim(cluster, claim);
    if (step?.do === "wait" && step.onBinder) waiting.add(key);
    else waiting.delete(key);
    client.traffic.setBinderBacklog(waiting.size);
  };
  cluster.claims.subscribe(shift.signal, review);
  cluster.volumes.subscribe(shift.signal, (_, after) => review(after?.details && claimKeyOf(after.details)));
  cluster.classes.subscribe(shift.signal, () => waiting.forEach(review));
  shift.signal.addEventListener("abort", () => client.traffic.setBinderBacklog(0));
}
