import { chapSecretName } from "../../access/chap.ts";
import type { Volume } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { outOfServiceCommand } from "../../cluster/holders.ts";
import { keepSecondsOf, keptOf } from "../../cluster/keeping.ts";
import { checkOriginal, checkOwnership, isUnboundCopy, rebindCommand } from "../../cluster/ownership.ts";
import { identify, usersOf, type Users } from "../../cluster/users.ts";
import { keyOf } from "../../kube/objects.ts";
import type { Claim } from "../../records/claim.ts";
import { VOLUME_FINALIZER } from "../../records/keys.ts";
import { isLegacyAttacherFinalizer, type LegacyRecord } from "../../records/legacy.ts";
import { claimKeyOf, isManaged, isPath, type ManagedPV, type PV, type VolumeRecord } from "../../records/pv.ts";

export type VolumeStep =
  | { do: "nothing"; why: string }
  /** `node` is the one that it waits for. A routine wait is for an unmount or a detach that shows no fault. */
  | { do: "refuse"; failure: Failure; node?: string; isRoutine?: boolean }
  | { do: "adopt"; legacy: LegacyRecord }
  | { do: "protect" }
  | { do: "make-read-only"; mountOptions: readonly string[] }
  | { do: "rebuild-secret"; record: VolumeRecord }
  /** Record until when the volume outlasts its claim. */
  | { do: "keep"; seconds: number }
  | { do: "kept"; until: Date }
  | { do: "delete"; record: VolumeRecord }
  /** Let the PV go, and leave its volume as it is. */
  | { do: "release"; finalizers: readonly string[] }
  | { do: "clear-failure" };

export const STATIC_PV = "it is a static PV of our driver, so its volume is attached and grown, and never deleted";

/** Whether Kubernetes has asked for the volume to be destroyed. */
export function shouldDelete(cluster: Cluster, pv: ManagedPV): boolean {
  const { ours, phase, policy, claim } = pv.details;
  // A legacy provisioner's failed attempts leave a PV in phase Failed, and Kubernetes never moves it back.
  if (!ours || policy !== "Delete" || !["Released", "Failed"].includes(phase) || !claim?.uid) return false;
  // The phase lags when an administrator hands the PV to a new claim.
  const holder = cluster.claims.get(keyOf(claim));
  return holder?.uid !== claim.uid || (holder.volumeName !== undefined && holder.volumeName !== pv.name);
}

/** `found` is the volume as the back end shows it, which can tell more than the PV does. */
export function decideVolume(cluster: Cluster, pv: PV, found?: Volume): VolumeStep {
  if (!isManaged(pv)) return { do: "nothing", why: "it is not ours" };
  const { ours, record, legacy, laterFormat, finalizers, lastFailure, unsafeSharing } = pv.details;
  const isDue = shouldDelete(cluster, pv);
  if (pv.deleting && !isDue && !mayComeDue(pv)) return removeFinalizers(cluster, pv);
  if (pv.details.isStatic) return { do: "nothing", why: STATIC_PV };
  if (!ours) return { do: "nothing", why: "it is not ours, since another provisioner made it" };
  if (laterFormat) return refuse(`the PV is in format ${laterFormat}, from a later release`, "Upgrade Stowage.");
  // This comes before adoption, which can wait for the back end for a long time.
  if (!isDue && unsafeSharing?.mountOptions) return { do: "make-read-only", mountOptions: unsafeSharing.mountOptions };

  if (!record) {
    if (pv.deleting && isUnboundCopy(pv)) return removeFinalizers(cluster, pv);
    if (legacy) return { do: "adopt", legacy };
    if (!isDue) return { do: "nothing", why: "it does not record its volume" };
    return refuse(
      "the PV does not record which volume it stands for",
      "Find the volume with stowage audit --all. If you are sure that nothing uses it, delete it in the back end. Then delete the PV.",
    );
  }
  if (!pv.deleting && !finalizers.includes(VOLUME_FINALIZER)) return { do: "protect" };
  if (isDue) return decideKeeping(cluster, pv) ?? decideDeletion(cluster, pv, record, found);
  if (isPath(record.id) && !pv.details.aliases)
    return { do: "adopt", legacy: { id: record.id, backend: record.backend } };
  if (lacksChapSecret(cluster, pv, record)) return { do: "rebuild-secret", record };
  if (unsafeSharing) return { do: "refuse", failure: unsafeSharing.failure };
  if (lastFailure) return { do: "clear-failure" };
  return { do: "nothing", why: "its volume is deleted only once the PV is Released with policy Delete" };
}

/** A bound PV's policy can still change to Delete, and a PV with that policy and a claim will become Released. */
function mayComeDue({ details: { ours, phase, policy, claim } }: ManagedPV): boolean {
  return phase === "Bound" || (ours && policy === "Delete" && claim?.uid !== undefined);
}

function removeFinalizers(cluster: Cluster, pv: ManagedPV): VolumeStep {
  const attached = cluster.attachmentsOfPV(pv.name).length > 0;
  const { ours, finalizers } = pv.details;
  const liftable = finalizers.filter((one) => (isLegacyAttacherFinalizer(one) ? !attached : ours));
  return liftable.length > 0 ? { do: "release", finalizers: liftable } : { do: "nothing", why: "it is being removed" };
}

/** The time runs from the claim's end, whatever else the delete would wait for. */
function decideKeeping(cluster: Cluster, pv: ManagedPV): VolumeStep | undefined {
  if (keptOf(pv) || checkOwnership(cluster, pv, undefined) || isUnboundCopy(pv)) return undefined;
  const seconds = keepSecondsOf(cluster, pv);
  if (seconds instanceof Failure) return { do: "refuse", failure: seconds };
  return seconds > 0 ? { do: "keep", seconds } : undefined;
}

function decideDeletion(cluster: Cluster, pv: ManagedPV, record: VolumeRecord, found: Volume | undefined): VolumeStep {
  const unproven = checkOwnership(cluster, pv, found) ?? checkOriginal(cluster, pv, found);
  // Deleting such a PV is how an operator gets rid of it and keeps the data.
  if (unproven && pv.deleting) return removeFinalizers(cluster, pv);

  const users = usersOf(cluster, found ? identify(found, pv.references) : pv);
  // A claim that names another PV of this volume is covered by that PV.
  const claim = users.claims.find(({ volumeName = "" }) => volumeName === pv.name || !cluster.pvs.get(volumeName));
  if (claim) return { do: "refuse", failure: namedByClaim(pv, claim) };

  const sharer = users.pvs.find(({ name }) => name !== pv.name);
  if (sharer) {
    // Of two PVs that are both being removed, the one whose name sorts first stays and deletes the volume.
    if (pv.deleting && (!sharer.deleting || sharer.name < pv.name)) return removeFinalizers(cluster, pv);
    return refuse(
      `PV ${sharer.name} refers to the same volume ${record.id}, so it is not deleted`,
      `To keep the data, delete PV ${pv.name}. To destroy it, delete PV ${sharer.name}.`,
      "InUse",
    );
  }
  const [content] = users.contents;
  if (content) {
    if (pv.deleting) return removeFinalizers(cluster, pv);
    return refuse(
      `volume ${record.id} is the snapshot of VolumeSnapshotContent ${content.name}, so it is not deleted`,
      `Delete PV ${pv.name}. The snapshot stays for as long as its content does.`,
      "InUse",
    );
  }
  if (unproven) return { do: "refuse", failure: unproven };
  if (users.keptUntil) return { do: "kept", until: users.keptUntil };
  const move = users.moves[0]?.move;
  if (move) {
    const key = keyOf(move.claim);
    return refuse(
      `the move of claim ${key} still needs volume ${record.id}`,
      `Run stowage move ${key}, which says what is left to do.`,
      "InUse",
    );
  }
  return checkDependents(cluster, record, users) ?? checkUnused(cluster, record, users) ?? { do: "delete", record };
}

function namedByClaim(pv: ManagedPV, claim: Claim): Failure {
  const toDestroy = "To destroy the volume, delete that claim.";
  const cause = `claim ${claim.key} names PV ${claim.volumeName}, as after a restore, so its volume is not deleted`;
  if (claim.volumeName !== pv.name) {
    const fix = `To give the claim its data, delete PV ${pv.name} after setting its policy to Retain, and run stowage audit. ${toDestroy}`;
    return new Failure("InUse", cause, { fix });
  }
  const before = claimKeyOf(pv.details);
  const caution =
    before === claim.key ? "To bind the two again" : `The data was ${before}'s. If this claim is to have it`;
  return new Failure("InUse", cause, { fix: `${toDestroy} ${caution}: ${rebindCommand(pv, claim)}` });
}

/** A volume waits for its snapshots and its unfinished clones, because Stowage never deletes those with it. */
function checkDependents(cluster: Cluster, { id }: VolumeRecord, { copies, snapshots }: Users): VolumeStep | undefined {
  const [clone] = copies;
  if (clone) {
    return refuse(
      `volume ${id} is being cloned to claim ${clone.key}`,
      "It is deleted once that claim is bound or deleted.",
      "InUse",
    );
  }
  if (snapshots.length === 0) return undefined;
  const names = snapshots.map(({ name, snapshot }) =>
    cluster.snapshots.get(keyOf(snapshot))?.contentName === name
      ? `VolumeSnapshot ${keyOf(snapshot)}`
      : `VolumeSnapshotContent ${name}`,
  );
  return refuse(
    `volume ${id} is not deleted, because it has snapshots: ${excerpt(names.toSorted().join(", "))}`,
    "Delete them once they are not needed. The volume then goes by itself.",
    "InUse",
  );
}

function checkUnused(cluster: Cluster, { id, backend }: VolumeRecord, users: Users): VolumeStep | undefined {
  const [attachment] = users.attachments;
  if (attachment) {
    const failure = new Failure("InUse", `volume ${id} is still attached to node ${attachment.nodeName}`, {
      fix: `It is deleted once it is detached. If that is stuck, see kubectl describe volumeattachment ${attachment.name}`,
    });
    const isRoutine = !attachment.lastFailure && cluster.nodes.get(attachment.nodeName)?.ready !== false;
    return { do: "refuse", failure, node: attachment.nodeName, isRoutine };
  }
  // The back end is asked which VMs have a disk, because a Node that is dead goes on listing it.
  const [node] = cluster.accessOf({ backend })?.isHotPlugged ? [] : users.nodes;
  if (!node) return undefined;
  const fix = `It is deleted once kubelet has unmounted it. If that node is shut down: ${outOfServiceCommand(node)}`;
  const failure = new Failure("InUse", `node ${node.name} still lists volume ${id} as in use`, { fix });
  return { do: "refuse", failure, node: node.name, isRoutine: node.ready };
}

function lacksChapSecret(cluster: Cluster, { details: { chapSecret } }: ManagedPV, record: VolumeRecord): boolean {
  const isOurs = chapSecret?.namespace === cluster.namespace && chapSecret.name === chapSecretName(record.id);
  return isOurs && !cluster.secrets.get(keyOf(chapSecret));
}

function refuse(cause: string, fix: string, code: Failure["code"] = "NotOwned"): VolumeStep {
  return { do: "refuse", failure: new Failure(code, cause, { fix }) };
}
