// The PVs whose claims have been deleted, and can be made again.
import type { Cluster } from "../../cluster/cluster.ts";
import { keptUntil } from "../../cluster/keeping.ts";
import { keyOf } from "../../kube/objects.ts";
import { isManaged, type ClaimRef, type ManagedPV, type PV } from "../../records/pv.ts";

export type DeletedClaim = ManagedPV & { details: { claim: ClaimRef } };

export function deletedClaims(cluster: Cluster): DeletedClaim[] {
  return [...cluster.pvs.values()].filter((pv): pv is DeletedClaim => isOfDeletedClaim(cluster, pv));
}

export function isOfDeletedClaim(cluster: Cluster, pv: PV): boolean {
  if (!isManaged(pv) || !pv.details.claim) return false;
  // The PV that a claim has moved to is an ordinary one, even before that move is finished.
  if (pv.move || cluster.movesOf(pv.name).some(({ move }) => move?.phase !== "switched")) return false;
  const { claim, phase } = pv.details;
  // A PV that is being deleted gives way to the one that an undelete has made in its place.
  if (pv.deleting && cluster.pvs.get(successorNameOf(pv))) return false;
  if (isBeingUndeleted(pv)) return true;
  return claim.uid !== undefined && phase !== "Pending" && cluster.claims.get(keyOf(claim))?.uid !== claim.uid;
}

/** An undelete reserves the PV for its claim's name, and then makes the claim. */
export function isBeingUndeleted({ details: { claim, kept } }: ManagedPV): boolean {
  return claim?.uid === undefined && kept !== undefined;
}

export function successorNameOf({ uid }: PV): string {
  return `stowage-undeleted-${uid}`;
}

export function describeDeletion(pv: ManagedPV): string {
  if (isBeingUndeleted(pv)) return "undelete begun";
  const until = keptUntil(pv);
  if (until) return `kept until ${until.toISOString()}`;
  return pv.details.policy === "Delete" && pv.details.ours ? "due to be destroyed" : "retained";
}
