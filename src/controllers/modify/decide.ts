import { Failure, invalid } from "../../base/failure.ts";
import { attributeIn } from "../../cluster/attributes.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import type { Claim } from "../../records/claim.ts";
import { boundPV, type ManagedPV, type VolumeRecord } from "../../records/pv.ts";

/** `target` is the name of a VolumeAttributesClass. */
export type ModifyStep =
  | { do: "nothing" }
  | { do: "wait"; why: string }
  | { do: "refuse"; target: string; failure: Failure }
  /** A hand-written PV records no back end, so its volume has to be found before the class can be judged. */
  | { do: "locate"; target: string; pv: ManagedPV }
  | { do: "modify"; target: string; pv: ManagedPV; record: VolumeRecord; value: string }
  /** The PV has the class, and the claim's status has yet to say so. */
  | { do: "report"; target: string }
  /** The claim names no class any more, and its volume was not changed. */
  | { do: "cancel" };

/** `located` is the volume of a PV that has no record. */
export function decideModification(cluster: Cluster, claim: Claim, located?: VolumeRecord): ModifyStep {
  const pv = claim.attributes && boundPV(cluster.pvs, claim);
  if (!claim.attributes || !pv || pv.details.laterFormat) return { do: "nothing" };
  const { wanted, current, target, status } = claim.attributes;
  const { className, modification } = pv.details.attributes;

  // The volume may have either class while a change is in doubt, so that is finished before another is begun.
  const unfinished = modification?.className && stepTowards(cluster, pv, modification.className, located);
  if (unfinished && unfinished.do !== "refuse") return unfinished;
  if (!modification) {
    if (!status && (wanted ?? current) === current) return { do: "nothing" };
    const isReached = className === wanted || (className === target && className !== current);
    if (className && isReached) return { do: "report", target: className };
  }
  if (wanted) return stepTowards(cluster, pv, wanted, located);
  return status ? { do: "cancel" } : { do: "nothing" };
}

function stepTowards(cluster: Cluster, pv: ManagedPV, target: string, located?: VolumeRecord): ModifyStep {
  const { ours, isStatic, attributes } = pv.details;
  const refuse = (failure: Failure): ModifyStep => ({ do: "refuse", target, failure });
  const importIt = "Remove volumeAttributesClassName from the claim, or give its volume a new PV with stowage import.";
  if (!ours && !isStatic) return refuse(invalid(`PV ${pv.name} was not provisioned under our name`, importIt));

  const record = (ours ? pv.details.record : undefined) ?? located;
  const type = cluster.backendTypeNamed(record?.backend ?? "");
  // A back end with no attribute has its own refusal, since a new PV would not help there.
  if (!attributes.mayNameClass && (!type || type.attribute)) {
    return refuse(invalid(`PV ${pv.name} is no CSI PV, so Kubernetes lets it name no VolumeAttributesClass`, importIt));
  }
  if (!record) return { do: "locate", target, pv };
  if (!type) return { do: "wait", why: `this release has no back end named ${record.backend}` };
  const value = attributeIn(cluster, target, type);
  if (value === undefined) return { do: "wait", why: "the VolumeAttributesClasses are being read" };
  return value instanceof Failure ? refuse(value) : { do: "modify", target, pv, record, value };
}
