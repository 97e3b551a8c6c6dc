import { invalid, type Failure } from "../../base/failure.ts";
import { formatQuantity, parseQuantity } from "../../base/quantity.ts";
import type { Claim } from "../../records/claim.ts";
import { KEYS } from "../../records/keys.ts";
import { boundPV, type ManagedPV, type VolumeRecord } from "../../records/pv.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { hasPlugin } from "../../cluster/node-plugins.ts";
import { usersOf } from "../../cluster/users.ts";

export type ExpansionStep =
  | { do: "nothing" }
  | { do: "refuse"; failure: Failure }
  /** A hand-written PV has no record, and its volume has to be looked for. */
  | { do: "grow"; pv: ManagedPV; record?: VolumeRecord; bytes: number }
  /** The back end has grown the volume, and the node's side is left to kubelet, the node plugin or the operator. */
  | { do: "node-expansion-pending"; message: string; bytes: number }
  | { do: "wait"; why: string }
  | { do: "report"; bytes: number };

export function decideExpansion(cluster: Cluster, claim: Claim): ExpansionStep {
  const pv = boundPV(cluster.pvs, claim);
  if (!pv) return { do: "nothing" };
  const { ours, isStatic, csi, laterFormat, bytes, expansion } = pv.details;
  if (!ours && !isStatic && claim.bytes > bytes) {
    const fix = `Grow the volume in the back end, and then raise the capacity of PV ${pv.name}.`;
    return { do: "refuse", failure: invalid(`PV ${pv.name} was not provisioned under our name`, fix) };
  }
  const record = ours ? pv.details.record : undefined;
  if (!(ours || isStatic) || !(record ?? csi) || laterFormat) return { do: "nothing" };

  if (claim.bytes > bytes || expansion) {
    // A tenant may lower a request that failed. Growing to the size it has already just ends the attempt.
    return { do: "grow", pv, record, bytes: Math.max(claim.bytes, bytes) };
  }
  if (claim.capacity >= bytes) {
    return claim.resizing?.type === "Resizing" ? { do: "report", bytes: claim.capacity } : { do: "nothing" };
  }
  // Kubelet reports the size that was allocated, which the back end may have rounded up.
  if (!claim.resizing && claim.capacity >= Math.max(claim.bytes, claim.allocated ?? Infinity)) return { do: "nothing" };
  const { nodeExpansion } = pv.details.access;
  const steps = nodeExpansion?.manualSteps && !pluginFinishes(cluster, pv) && nodeExpansion.manualSteps(pv.name);
  const isMarkedDone = steps && parseQuantity(claim.grownTo ?? "") === bytes;
  if (!nodeExpansion || isMarkedDone) return { do: "report", bytes };

  const size = formatQuantity(bytes);
  const markDone = `kubectl -n ${claim.namespace} annotate --overwrite pvc ${claim.name} ${KEYS.grownTo}=${size}`;
  const message = steps
    ? `The volume has grown to ${size}. ${steps} Only if df shows the new size, mark it done: ${markDone}`
    : `The disk has grown to ${size}. ${nodeExpansion.doneBy} finishes the job while a pod uses the volume.`;
  const isPending = claim.resizing?.message === message && !claim.isNodeResizeInfeasible;
  return isPending ? { do: "wait", why: message } : { do: "node-expansion-pending", message, bytes };
}

/** Whether the node plugin runs where the volume is mounted, or anywhere at all if it is not mounted. */
function pluginFinishes(cluster: Cluster, pv: ManagedPV): boolean {
  const { nodes } = usersOf(cluster, pv);
  return (nodes.length > 0 ? nodes : [...cluster.nodes.values()]).some((node) => hasPlugin(cluster, node));
}
