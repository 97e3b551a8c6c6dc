// Gives a claim's name to a PV. A claim's volume cannot be changed, so the claim is deleted and made again.
import type { V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { Failure } from "../../base/failure.ts";
import { parseQuantity } from "../../base/quantity.ts";
import { hasStatus } from "../../kube/errors.ts";
import { targetOf } from "../../kube/objects.ts";
import { CLAIMS, NAMESPACES, PVS } from "../../kube/resources.ts";
import { withoutBindingAnnotations } from "../../records/kept.ts";
import { KEYS, MOVE_FINALIZER } from "../../records/keys.ts";
import type { MoveRequest, SavedClaim } from "../../records/move.ts";
import { classNameOf } from "../../records/storage-class.ts";
import type { RawClaim, RawPV, Run, Wait } from "./run.ts";

const OWN_FINALIZERS = [MOVE_FINALIZER, "kubernetes.io/pvc-protection"];
/** The PV's annotations, which hold the saved claim, have 256 KiB in all. */
const MOST_SAVED_CHARACTERS = 100_000;
const CHECK_BINDER = "Check kube-controller-manager.";

function savedOf({ metadata, spec }: RawClaim): SavedClaim {
  const ownerReferences = metadata.ownerReferences?.map((owner) => ({ ...owner }));
  const annotations = withoutBindingAnnotations(metadata.annotations);
  return { metadata: { labels: metadata.labels, annotations, ownerReferences }, spec: { ...spec } };
}

/** Why the claim could not be deleted and made again now, if it could not. */
export function checkReplaceable(claim: RawClaim, pv: RawPV): Failure | undefined {
  const refusal = (cause: string, fix: string): Failure => new Failure("InUse", cause, { fix });
  const foreign = claim.metadata.finalizers?.find((one) => !OWN_FINALIZERS.includes(one));
  if (foreign)
    return refusal(`the claim has the finalizer ${foreign}`, "Wait until the program that set it has removed it.");
  if (pv.metadata.deletionTimestamp)
    return refusal(`PV ${pv.metadata.name} is being deleted`, "Clone the claim, and move the clone.");
  if (claim.metadata.ownerReferences?.some(({ kind, controller }) => kind === "Pod" && controller))
    return refusal("it is an ephemeral volume, which goes with its pod", "Change the class in the pod's template.");
  if (JSON.stringify(savedOf(claim)).length > MOST_SAVED_CHARACTERS)
    return refusal("the claim's labels and annotations are over 100,000 characters", "Remove the longest one.");
  return undefined;
}

/** From here on Kubernetes starts no pod with the claim, and our finalizer keeps its name taken. */
export async function fence(run: Run): Promise<void> {
  const claim = await run.claim();
  const isOriginal = claim?.metadata.uid === run.move.claim.uid;
  if (isOriginal && claim.metadata.deletionTimestamp && claim.metadata.finalizers?.includes(MOVE_FINALIZER)) return;
  if (!isOriginal || claim.metadata.deletionTimestamp) throw claimDeleted();
  const obstacle = checkReplaceable(claim, await run.source());
  if (obstacle) throw obstacle;
  await run.record({ saved: savedOf(claim) });
  const { metadata } = await run.edit(CLAIMS, claim, { addFinalizer: MOVE_FINALIZER });
  await run.view.client.delete(targetOf(CLAIMS, metadata), {
    uid: metadata.uid,
    resourceVersion: metadata.resourceVersion,
  });
}

export function claimDeleted(): Failure {
  return new Failure("NotFound", "somebody has deleted the claim", {
    fix: "Its volume follows its own reclaim policy. If that has kept it, stowage undelete makes the claim again.",
  });
}

/** The reference keeps a name throughout, so no other claim can take the volume. */
export async function reserve(run: Run, pvName: string, claimName: string): Promise<void> {
  const { namespace } = run.move.claim;
  const [pv, claim] = await Promise.all([existingPV(run, pvName), run.claim(claimName)]);
  const { name, uid } = pv.spec?.claimRef ?? {};
  const isSuccessor = uid === claim?.metadata.uid && uid !== run.move.claim.uid;
  if (name === claimName && (!uid || isSuccessor)) return;
  const claimRef = { namespace, name: claimName, uid: null, resourceVersion: null };
  await run.edit(PVS, pv, { spec: { claimRef, persistentVolumeReclaimPolicy: "Retain" } });
}

/** Kubernetes looks at a claim again only after 15 s if it did not know the PV as reserved the first time. */
export function awaitsBinder({ metadata, spec, status }: RawPV): Wait | undefined {
  if (status?.phase === "Available" || spec?.claimRef?.uid) return undefined;
  return { what: `PV ${metadata.name} is not Available`, fix: CHECK_BINDER };
}

/** A PV that names a claim which has gone is Released, and no claim can take it. */
export async function release(run: Run, pvName: string, claim: { name: string; uid: string }): Promise<void> {
  const pv = await run.pv(pvName);
  const { name, uid } = pv?.spec?.claimRef ?? {};
  if (!pv || (name === claim.name && uid === claim.uid)) return;
  await run.edit(PVS, pv, { spec: { claimRef: { name: claim.name, uid: claim.uid, resourceVersion: null } } });
}

export async function existingPV(run: Run, name: string): Promise<RawPV> {
  const pv = await run.pv(name);
  if (pv && !pv.metadata.deletionTimestamp) return pv;
  throw new Failure("NotFound", `PV ${name} has been deleted`, { fix: "Find out who deleted it, and start again." });
}

export function specOn(pv: RawPV, { size, accessModes }: MoveRequest): V1PersistentVolumeClaim["spec"] {
  const capacity = pv.spec?.capacity?.storage ?? size;
  return {
    volumeName: pv.metadata.name,
    storageClassName: classNameOf(pv) ?? "",
    volumeAttributesClassName: pv.spec?.volumeAttributesClassName,
    volumeMode: pv.spec?.volumeMode,
    accessModes,
    // Kubernetes binds no claim that asks for more than the PV has, as one does whose expansion has failed.
    resources: { requests: { storage: (parseQuantity(size) ?? 0) > (parseQuantity(capacity) ?? 0) ? capacity : size } },
  };
}

export async function isNamespaceGoing({ view, move }: Run): Promise<boolean> {
  const namespace = await view.client.get({ resource: NAMESPACES, name: move.claim.namespace });
  return !namespace || namespace.metadata.deletionTimestamp !== undefined;
}

/** Lets the fenced claim go. Kubernetes would keep it for pods that have ended, and for the move's own. */
export async function dropClaim(run: Run, claim: RawClaim): Promise<void> {
  await run.edit(CLAIMS, claim, { removeFinalizers: OWN_FINALIZERS, unconditional: true });
}

/**
 * Makes the claim again on a PV that is reserved for its name, and resolves with the PV that the name has got. If a
 * controller makes the claim first, Kubernetes binds that one to the reserved PV, and provisions nothing.
 */
export async function recreateClaim(run: Run, pvName: string, request: MoveRequest): Promise<string | undefined> {
  let bound: RawClaim | undefined;
  await run.until(async (): Promise<Wait | undefined> => {
    const [pv, claim] = await Promise.all([existingPV(run, pvName), run.claim()]);
    if (claim?.metadata.uid === run.move.claim.uid) {
      const wait = awaitsBinder(pv);
      if (wait) return wait;
      await run.record({ saved: savedOf(claim) });
      await dropClaim(run, claim);
    } else if (claim) {
      bound = claim.status?.phase === "Bound" ? claim : undefined;
      if (!bound || KEYS.move in (claim.metadata.annotations ?? {})) await triggerResync(run, claim);
      return bound ? undefined : { what: "the new claim is not bound", fix: CHECK_BINDER };
    }
    return createClaim(run, pv, request);
  });
  if (bound?.spec?.volumeName === pvName) await restoreMetadata(run, bound);
  return bound?.spec?.volumeName;
}

/** A bind that has met a conflict is tried again only after 15 s, or when the claim changes. */
export async function triggerResync(run: Run, claim: RawClaim): Promise<void> {
  const value = claim.status?.phase === "Bound" ? null : new Date().toISOString().slice(0, 19);
  if (value === claim.metadata.annotations?.[KEYS.move]) return;
  await run.edit(CLAIMS, claim, { annotations: { [KEYS.move]: value }, unconditional: true });
}

async function createClaim(run: Run, pv: RawPV, request: MoveRequest): Promise<Wait> {
  const { saved, claim } = run.move;
  const metadata = { ...saved?.metadata, name: claim.name };
  try {
    await run.ensure(CLAIMS, { metadata, spec: { ...saved?.spec, ...specOn(pv, request) } });
    return { what: "the new claim is not bound", fix: CHECK_BINDER };
  } catch (error) {
    // A quota counts the claims that have gone until its controller has seen that.
    if (!hasStatus(error, 403) || !error.message.includes("quota")) throw error;
    return { what: error.message, fix: error.fix };
  }
}

/** A claim that a controller has made lacks what was added to its forerunner. */
async function restoreMetadata(run: Run, claim: RawClaim): Promise<void> {
  const { metadata } = run.move.saved ?? {};
  const has = (key: "labels" | "annotations"): boolean =>
    Object.keys(metadata?.[key] ?? {}).every((name) => name in (claim.metadata[key] ?? {}));
  const hasOwners = (claim.metadata.ownerReferences?.length ?? 0) >= (metadata?.ownerReferences?.length ?? 0);
  if (has("labels") && has("annotations") && hasOwners) return;
  await run.view.client.patch(targetOf(CLAIMS, claim.metadata), { metadata: { ...metadata, uid: claim.metadata.uid } });
}
