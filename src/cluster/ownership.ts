// Whether a PV gives this deployment the right to destroy a volume.
import type { Volume } from "../backends/backend.ts";
import { ownerTagOf } from "../backends/shared/marks.ts";
import { Failure } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import type { Claim } from "../records/claim.ts";
import { looksCopied } from "../records/provenance.ts";
import { claimKeyOf, mounts, type ManagedPV, type PV } from "../records/pv.ts";
import type { Cluster } from "./cluster.ts";

/**
 * Whether the PV is a copy, from a backup or another cluster, that no claim is known to have bound. Such a PV is
 * Released from the start, so its phase is no request to delete its volume.
 */
export function isUnboundCopy(pv: ManagedPV): boolean {
  return looksCopied(pv.uid, pv.details.provenance);
}

/** The tag of the deployment that owns the volume, as far as it is known. */
export function makerOf({ details }: ManagedPV, found: Volume | undefined): string | undefined {
  return (found && ownerTagOf(found)) ?? details.provenance.ownerTag;
}

/** Why the volume may be another cluster's, if it may. */
export function checkOwnership(cluster: Cluster, pv: ManagedPV, found: Volume | undefined): Failure | undefined {
  const { acceptedBy, isRecordCopied } = pv.details.provenance;
  const tag = makerOf(pv, found);
  const isLocal = tag ? cluster.provisionerWithTag(tag) !== undefined : !(found && isRecordCopied);
  // `audit --accept` rewrites the volume's mark. If that names another cluster now, it has taken the volume since.
  if (isLocal || (acceptedBy && acceptedBy === cluster.ownerTag && !found?.currentOwner)) return undefined;
  const cause = tag
    ? `volume ${pv.volumeId} was ${found?.currentOwner ? "taken over by" : "made in"} another cluster (owner tag ${tag}), which may still use it`
    : `the PV is a copy, and nothing shows that volume ${pv.volumeId} is this cluster's`;
  return new Failure("NotOwned", cause, { fix: keepOrAccept(cluster, pv) });
}

/** Why the PV's release is no proof that this volume is unwanted, if it is not. */
export function checkOriginal(cluster: Cluster, pv: ManagedPV, found: Volume | undefined): Failure | undefined {
  if (found && !mounts(pv, found)) {
    return new Failure(
      "NotOwned",
      `the PV records volume ${found.id}, but its source names ${excerpt(pv.source ?? "none", 200)}`,
      {
        fix: `Neither is deleted. Delete PV ${pv.name}, and find what is left over with stowage audit.`,
      },
    );
  }
  if (!isUnboundCopy(pv)) return undefined;
  const cause = `the PV is a copy that no claim has bound, as after a restore, so volume ${pv.volumeId} is not deleted`;
  const fix = `To use the data, restore claim ${claimKeyOf(pv.details)} and follow its event. ${keepOrAccept(cluster, pv)}`;
  return new Failure("NotOwned", cause, { fix });
}

function keepOrAccept({ names, namespace }: Cluster, { name }: ManagedPV): string {
  const accept = `stowage audit -n ${namespace} --provisioner ${names.provisioner} --accept ${name}`;
  return `To keep the volume, delete PV ${name}. To let this cluster destroy it: ${accept}`;
}

export function rebindCommand(pv: PV, { namespace, name, uid }: Claim): string {
  const patch = { spec: { claimRef: { namespace, name, uid, resourceVersion: null } } };
  return `kubectl patch pv ${pv.name} -p '${JSON.stringify(patch)}'`;
}
