// How long a volume under policy Delete outlasts its claim.
import type { Failure } from "../base/failure.ts";
import { formatQuantity } from "../base/quantity.ts";
import type { Claim } from "../records/claim.ts";
import type { Kept } from "../records/kept.ts";
import { claimKeyOf, isManaged, type ManagedPV, type PV } from "../records/pv.ts";
import type { Cluster } from "./cluster.ts";
import { backendRefOf } from "./endpoints.ts";

/** The class decides, and else the deployment. For a class that has gone, its time was noted on the PV. */
export function keepSecondsOf(cluster: Cluster, { details }: ManagedPV): number | Failure {
  const storageClass = cluster.classes.get(details.className ?? "");
  const noted = details.keepTerms?.seconds;
  const otherwise = storageClass ? (cluster.keepSeconds ?? noted) : (noted ?? cluster.keepSeconds);
  return storageClass?.keepSeconds ?? otherwise ?? 0;
}

/** The PV's record for the claim that it names. One for an earlier claim does not count. */
export function keptOf({ details }: PV): Kept | undefined {
  return details?.kept?.claimUid === details?.claim?.uid ? details?.kept : undefined;
}

/** Until when the PV's volume is kept, if that time has yet to come. */
export function keptUntil(pv: PV): Date | undefined {
  const until = keptOf(pv)?.until ?? 0;
  return until > Date.now() && pv.details?.policy === "Delete" ? new Date(until) : undefined;
}

export function keptVolumes(cluster: Cluster): ManagedPV[] {
  return [...cluster.pvs.values()].filter(isManaged).filter(keptUntil);
}

export function describeKept(pv: PV, until: Date): { what: string; how: string } {
  return {
    what: `the volume of deleted claim ${pv.details && claimKeyOf(pv.details)} is kept until ${until.toISOString()}`,
    how: `To get it back: stowage undelete pv/${pv.name} --apply. To destroy it now: stowage purge ${pv.name} --apply`,
  };
}

/** A tenant reads the result, so it names PVs and not other tenants' claims. */
export function withKeptVolumes(cluster: Cluster, { className }: Claim, failure: Failure): Failure {
  const location = failure.code === "NoSpace" ? cluster.classes.get(className ?? "")?.location : undefined;
  if (!location) return failure;
  const endpoints = cluster.serversOf(location).map((server) => backendRefOf(server).endpoint);
  const kept = keptVolumes(cluster)
    .filter(({ details }) => details.className === className || endpoints.includes(details.record?.endpoint ?? ""))
    .toSorted((one, other) => other.details.bytes - one.details.bytes);
  if (kept.length === 0) return failure;
  const total = formatQuantity(kept.reduce((sum, { details }) => sum + details.bytes, 0));
  const largest = kept.slice(0, 3).map(({ name, details }) => `${name} (${formatQuantity(details.bytes)})`);
  const names = `${largest.join(", ")}${kept.length > 3 ? ` and ${kept.length - 3} more` : ""}`;
  return failure.with({
    fix: `${failure.fix} The kept volumes of deleted claims hold ${total} there: ${names}. An administrator can destroy one early with stowage purge PV.`,
  });
}
