import { Failure } from "../../base/failure.ts";
import { keyOf } from "../../kube/objects.ts";
import { VOLUME_FINALIZER } from "../../records/keys.ts";
import { isLegacyAttacherFinalizer, type LegacyRecord } from "../../records/legacy.ts";
import { chapSecretName } from "../../records/secret.ts";
import { claimKeyOf, isManaged, type PV, type ManagedPV, type VolumeRecord } from "../../records/pv.ts";
import type { Cluster } from "../../cluster/cluster.ts";

export type VolumeStep =
  | { do: "nothing"; why: string }
  | { do: "refuse"; failure: Failure }
  | { do: "adopt"; legacy: LegacyRecord }
  | { do: "protect" }
  | { do: "rebuild-secret"; record: VolumeRecord }
  | { do: "delete"; record: VolumeRecord }
  /** Let the PV go, and leave its volume as it is. */
  | { do: "release"; finalizers: readonly string[] }
  | { do: "clear-failure" };

/** Whether Kubernetes has asked for the volume to be destroyed. */
export function shouldDelete(cluster: Cluster, volume: ManagedPV): boolean {
  const { ours, phase, policy, claim } = volume.details;
  // A retired provisioner's failed attempts leave a PV in phase Failed, and Kubernetes never moves it back.
  if (!ours || policy !== "Delete" || !["Released", "Failed"].includes(phase) || !claim?.uid) return false;
  // The phase lags when an administrator hands the PV to a new claim.
  const holder = cluster.claims.get(claimKeyOf(volume.details) ?? "");
  return holder?.uid !== claim.uid || (holder.volumeName !== undefined && holder.volumeName !== volume.name);
}

export function decideVolume(cluster: Cluster, volume: PV): VolumeStep {
  if (!isManaged(volume)) return { do: "nothing", why: "it is not ours" };
  const { ours, record, legacy, laterFormat, finalizers, lastFailure } = volume.details;
  const doomed = shouldDelete(cluster, volume);
  if (volume.deleting && !doomed && !mayYetBeDoomed(volume)) return releaseStep(cluster, volume);
  if (!ours) return { do: "nothing", why: "another provisioner, or a person, made it" };
  if (laterFormat) return refuse(`the PV is in format ${laterFormat}, from a later release`, "Upgrade Stowage.");

  if (!record) {
    if (legacy) return { do: "adopt", legacy };
    if (!doomed) return { do: "nothing", why: "it does not record its volume" };
    return refuse(
      "the PV does not record which volume it stands for",
      "Delete the volume in the back end by hand, and then the PV.",
    );
  }
  if (!volume.deleting && !finalizers.includes(VOLUME_FINALIZER)) return { do: "protect" };
  if (doomed) return decideDeletion(cluster, volume, record);
  if (lacksChapSecret(cluster, volume, record)) return { do: "rebuild-secret", record };
  return lastFailure ? { do: "clear-failure" } : { do: "nothing", why: "it is not released with policy Delete" };
}

/** While it is bound the policy can still change, and a Delete PV with a claim is on its way to Released. */
function mayYetBeDoomed({ details: { ours, phase, policy, claim } }: ManagedPV): boolean {
  return phase === "Bound" || (ours && policy === "Delete" && claim?.uid !== undefined);
}

function releaseStep(cluster: Cluster, volume: ManagedPV): VolumeStep {
  const attached = cluster.attachmentsOfPV(volume.name).length > 0;
  const { ours, finalizers } = volume.details;
  const liftable = finalizers.filter((one) => (isLegacyAttacherFinalizer(one) ? !attached : ours));
  return liftable.length > 0 ? { do: "release", finalizers: liftable } : { do: "nothing", why: "it is being removed" };
}

function decideDeletion(cluster: Cluster, volume: ManagedPV, record: VolumeRecord): VolumeStep {
  const [sharer] = sharersOf(cluster, volume);
  if (sharer) {
    // Of two PVs that are both being removed, one must stay to see the volume off.
    if (volume.deleting && (!sharer.deleting || sharer.name < volume.name)) return releaseStep(cluster, volume);
    return refuse(
      `PV ${sharer.name} refers to the same volume ${record.id}, so it is not deleted`,
      `To keep the data, delete PV ${volume.name}. To destroy it, delete PV ${sharer.name}.`,
      "InUse",
    );
  }
  const [attachment] = cluster.attachmentsUsing(record.id);
  if (attachment) {
    return refuse(
      `volume ${record.id} is still attached to node ${attachment.nodeName}`,
      `It is deleted once it is detached. If that is stuck, see kubectl describe volumeattachment ${attachment.name}`,
      "InUse",
    );
  }
  return { do: "delete", record };
}

function sharersOf(cluster: Cluster, volume: PV): PV[] {
  const users = [...cluster.volumesWithId(volume.volumeId ?? ""), ...cluster.anonymousVolumesAt(volume.target ?? "")];
  return users.filter(({ name }) => name !== volume.name);
}

function lacksChapSecret(cluster: Cluster, { details: { chapSecret } }: ManagedPV, record: VolumeRecord): boolean {
  const isOurs = chapSecret?.namespace === cluster.namespace && chapSecret.name === chapSecretName(record.id);
  return isOurs && !cluster.secrets.get(keyOf(chapSecret));
}

function refuse(cause: string, fix: string, code: Failure["code"] = "NotOwned"): VolumeStep {
  return { do: "refuse", failure: new Failure(code, cause, { fix }) };
}
