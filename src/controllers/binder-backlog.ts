import { claimKeyOf } from "../records/pv.ts";
import { decideClaim } from "./provision/decide.ts";
import type { Context } from "./controller.ts";

/** Tells the API client how far behind the PV controller is, so that events and finalizers wait for a burst to bind. */
export function trackBinderBacklog({ client, cluster, leader }: Context): void {
  const waiting = new Set<string>();
  const review = (key = ""): void => {
    const claim = cluster.claims.get(key);
    const step = claim && decideClaim(cluster, claim);
    if (step?.do === "wait" && step.onBinder) waiting.add(key);
    else waiting.delete(key);
    client.traffic.setBinderBacklog(waiting.size);
  };
  cluster.claims.subscribe(leader.signal, review);
  cluster.pvs.subscribe(leader.signal, (_, after) => review(after?.details && claimKeyOf(after.details)));
  cluster.classes.subscribe(leader.signal, () => waiting.forEach(review));
  leader.signal.addEventListener("abort", () => client.traffic.setBinderBacklog(0));
}
