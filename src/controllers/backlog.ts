import type { Claim } from "../records/claim.ts";
import { isKnown } from "../records/volume.ts";
import type { Cluster } from "./cluster.ts";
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
