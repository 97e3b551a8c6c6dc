// The phases of a move. Each step follows from what the cluster shows, so any phase can start again from its top.
import { Failure } from "../../base/failure.ts";
import { parseQuantity } from "../../base/quantity.ts";
import { CLAIMS, NETWORK_POLICIES, PVS, SECRETS } from "../../kube/resources.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { endKeeping } from "../../records/kept.ts";
import { KEYS, KUBERNETES_KEYS, MOVE_FINALIZER } from "../../records/keys.ts";
import { readMove, type Move } from "../../records/move.ts";
import {
  awaitsBinder,
  claimDeleted,
  dropClaim,
  existingPV,
  fence,
  isNamespaceGoing,
  recreateClaim,
  release,
  reserve,
  specOn,
} from "./handover.ts";
import { buildClaim, nameOf } from "./objects.ts";
import { createPods, deletePods, followWorkload, hasSpentPod, makePass, podOf, started, waitFor } from "./passes.ts";
import type { RawPV, Run } from "./run.ts";
import { describePods, findUsers, hasNode, merged, podsUsing, scaleWorkloads } from "./workloads.ts";

/** Kubernetes lets no second pod read such a claim, so all of it is copied while the workload is stopped. */
export function isForOnePod({ from }: Move): boolean {
  return from.accessModes.includes("ReadWriteOncePod");
}

export async function copying(run: Run): Promise<void> {
  run.guard = () => Promise.all([requireClaim(run), followWorkload(run)]);
  try {
    await run.guard();
    await copyBesideWorkload(run);
  } finally {
    run.guard = undefined;
  }
}

async function copyBesideWorkload(run: Run): Promise<void> {
  if (run.move.mode !== "discard") {
    await replaceSpentPods(run);
    await createTargetClaim(run);
    await createPods(run, isForOnePod(run.move) ? ["receive"] : ["receive", "send"]);
    await run.until(async () => {
      const [claim, receiver] = await Promise.all([run.claim(nameOf(run.move)), podOf(run, "receive")]);
      if (!claim) throw new Failure("NotFound", "the move's own claim has been deleted", { fix: "Start again." });
      if (claim.status?.phase === "Bound") return undefined;
      // A class that waits for a consumer makes no volume for a pod that fits no node.
      const isUnschedulable = receiver?.status?.conditions?.some(({ reason }) => reason === "Unschedulable");
      const waitsForPod = run.view.classes.get(run.move.to.className)?.waitsForConsumer && isUnschedulable;
      return receiver && waitsForPod ? waitFor(run, "pod", receiver) : waitFor(run, "pvc", claim);
    });
    await recordTarget(run);
    if (isForOnePod(run.move)) await started(run, "receive");
    else await makePass(run, "first");
  }
  await run.until(async () => {
    const { others } = await findUsers(run.view.client, run.move);
    if (others.length === 0) return undefined;
    return { what: `the claim is in use by ${describePods(others)}`, fix: "Stop that now, and the move goes on." };
  });
  await run.tell(
    "Moving",
    `No pod can use this claim while it is switched to class ${run.move.to.className}. If that lasts, an administrator can see why with: stowage move ${run.claimKey}`,
  );
  await run.record({ phase: "stopping", isTargetWritten: !isForOnePod(run.move) });
}

export async function stopping(run: Run): Promise<void> {
  const { client } = run.view;
  const hasPods = run.move.mode !== "discard";
  const { workloads } = await findUsers(client, run.move);
  await run.record({ workloads: merged([...run.move.workloads, ...workloads]) });
  if (hasPods && isForOnePod(run.move) && !run.move.saved) {
    await stopWorkloads(run);
    await createPods(run, ["send"]);
  }
  // After the fence, the sending pod could no longer start.
  const sender = hasPods ? await started(run, "send") : undefined;
  await fence(run);
  await stopWorkloads(run);
  await run.until(async () => {
    // A pod that was deleted by force may still run.
    await run.view.attachments.load(UNINTERRUPTED);
    const nodes = run.view.attachmentsOfPV(run.pvName).map(({ nodeName }) => nodeName);
    const other = nodes.find((name) => name !== sender?.spec?.nodeName);
    return other
      ? { what: `node ${other} still has the volume`, fix: `See stowage explain pv/${run.pvName}` }
      : undefined;
  });
  if (hasPods) await makePass(run, "last");
  // Had somebody let the claim go and made another, a pod could have written since the last pass.
  await fence(run);
  await run.record({ phase: "switching" });
}

export async function switching(run: Run): Promise<void> {
  const { claim, to, mode } = run.move;
  const { name, policy } = targetOf(run);
  const [source, target] = await Promise.all([run.source(), existingPV(run, name)]);
  // The files belong to the old volume's group, which kubelet gives to the pods of a PV that names it.
  const gid = source.metadata.annotations?.[KUBERNETES_KEYS.gid];
  if (mode === "copy" && gid && gid !== target.metadata.annotations?.[KUBERNETES_KEYS.gid])
    await run.edit(PVS, target, { annotations: { [KUBERNETES_KEYS.gid]: gid } });
  await deletePods(run);
  await reserve(run, name, claim.name);
  // A claim that a controller makes from its old template gets the old volume, rather than a new and empty one.
  if (!suitsOldClaim(run.move, target)) await reserve(run, run.pvName, claim.name);
  await deleteTargetClaim(run);
  if ((await recreateClaim(run, name, to)) !== name) {
    throw new Failure("Conflict", "another program made the claim again first, and it did not fit the new volume", {
      fix: "Pause the program that makes this claim, or give it the new size and access modes, and start again.",
    });
  }
  await scaleWorkloads(run, "up");
  await release(run, run.pvName, claim);
  const isRetained = mode === "copy" && run.move.policy === "Retain";
  const spec = { persistentVolumeReclaimPolicy: isRetained ? "Retain" : policy };
  // A PV that a claim has gone back to loses the record of the move that left it.
  await run.edit(PVS, await existingPV(run, name), { annotations: { [KEYS.move]: null }, spec });
  await deleteKeys(run);
  await run.tell("Moved", `Moved from PV ${run.pvName} to PV ${name}, of class ${to.className}`);
  await (mode === "compare" ? run.end() : run.record({ phase: "switched" }));
}

export async function undoing(run: Run): Promise<void> {
  await deletePods(run);
  if (!run.move.target) await recordTarget(run);
  await withdrawTarget(run);
  await deleteTargetClaim(run);
  await restoreClaim(run);
  await scaleWorkloads(run, "up");
  await deleteKeys(run);
  await discardTarget(run);
  const { failure } = run.move;
  await run.tell(
    "MoveUndone",
    `The claim stays on PV ${run.pvName}${failure ? `, because ${failure.message}. Fix: ${failure.fix}` : ""}`,
  );
  await run.end();
}

/** Once a claim of that name is bound to the target, a pod may have written there, and the only way is forward. */
export async function hasSwitched(run: Run): Promise<boolean> {
  const ref = run.move.target && (await run.pv(run.move.target.name))?.spec?.claimRef;
  if (!ref?.uid || ref.name !== run.move.claim.name) return false;
  const claim = await run.claim();
  return ref.uid === claim?.metadata.uid;
}

function targetOf({ move }: Run): NonNullable<Move["target"]> {
  if (move.target) return move.target;
  throw new Failure("NotFound", "the move's record names no new volume", { fix: "Start again." });
}

async function requireClaim(run: Run): Promise<void> {
  const claim = await run.claim();
  if (claim?.metadata.uid !== run.move.claim.uid || claim.metadata.deletionTimestamp) throw claimDeleted();
}

async function replaceSpentPods(run: Run): Promise<void> {
  if (!(await hasSpentPod(run))) return;
  await deletePods(run);
  await run.until(async () => {
    const left = (await podOf(run, "send")) ?? (await podOf(run, "receive"));
    return left && { what: `pod ${left.metadata.name} has not gone`, fix: "Check its node." };
  });
}

async function createTargetClaim(run: Run): Promise<void> {
  const { move } = run;
  const claim = buildClaim(move, (await run.source()).spec?.volumeMode);
  if (move.mode === "copy") return move.target ? undefined : run.ensure(CLAIMS, claim);
  const { name } = targetOf(run);
  await reserve(run, name, nameOf(move));
  await run.until(async () => awaitsBinder(await existingPV(run, name)));
  await run.ensure(CLAIMS, { ...claim, spec: specOn(await existingPV(run, name), move.to) });
}

/** Notes the PV that the move's own claim has got, if it has one, and makes sure that its volume stays. */
async function recordTarget(run: Run): Promise<void> {
  const claim = await run.claim(nameOf(run.move));
  const pv = claim?.spec?.volumeName ? await run.pv(claim.spec.volumeName) : undefined;
  if (!claim || pv?.spec?.claimRef?.uid !== claim.metadata.uid) return;
  const { name } = pv.metadata;
  const policy = pv.spec.persistentVolumeReclaimPolicy ?? "Retain";
  const madeFor = name.includes(claim.metadata.uid) ? claim.metadata.uid : undefined;
  if (!run.move.target) await run.record({ target: { name, policy, madeFor } });
  if (policy !== "Retain") await run.edit(PVS, pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
}

async function stopWorkloads(run: Run): Promise<void> {
  await scaleWorkloads(run, "down");
  await run.until(async () => {
    const pods = (await podsUsing(run.view.client, run.move)).filter(hasNode);
    if (pods.length === 0) return undefined;
    const fix = "If it does not stop by itself, check its node, and any program that scales it up again.";
    return { what: `the claim is still in use by ${describePods(pods)}`, fix };
  });
}

function suitsOldClaim({ from }: Move, { spec }: RawPV): boolean {
  const isLargeEnough = (parseQuantity(spec?.capacity?.storage ?? "") ?? 0) >= (parseQuantity(from.size) ?? 0);
  return isLargeEnough && from.accessModes.every((mode) => spec?.accessModes?.includes(mode));
}

function deleteTargetClaim({ view, move }: Run): Promise<void> {
  return view.client.delete({ resource: CLAIMS, namespace: move.claim.namespace, name: nameOf(move) });
}

async function deleteKeys({ view, move }: Run): Promise<void> {
  for (const resource of [SECRETS, NETWORK_POLICIES])
    await view.client.delete({ resource, namespace: move.claim.namespace, name: nameOf(move) });
}

/** Takes the target's reservation for the claim's name back, unless a claim has just been bound to it. */
async function withdrawTarget(run: Run): Promise<void> {
  const pv = run.move.target && (await run.pv(run.move.target.name));
  if (!pv) return;
  if (pv.spec?.persistentVolumeReclaimPolicy !== "Retain" && !run.move.target?.madeFor)
    return run.edit(PVS, pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } }).then(() => withdrawTarget(run));
  const earlier = readMove(pv)?.claim;
  const owner = earlier ?? { name: nameOf(run.move), uid: run.move.target?.madeFor ?? run.move.pvUid };
  const { name, uid } = pv.spec?.claimRef ?? {};
  if (name === owner.name && (!earlier || uid === owner.uid)) return;
  if (await hasSwitched(run)) {
    await run.record({ phase: "switching", failure: undefined });
    throw new Failure("Busy", "the claim has been switched meanwhile", { fix: "Run this again." });
  }
  await run.edit(PVS, pv, { spec: { claimRef: { name: owner.name, uid: owner.uid, resourceVersion: null } } });
}

async function restoreClaim(run: Run): Promise<void> {
  const { claim: original, from, saved } = run.move;
  const claim = await run.claim();
  const isOriginal = claim?.metadata.uid === original.uid;
  const isHeld = isOriginal && claim.metadata.finalizers?.includes(MOVE_FINALIZER);
  if (isOriginal && !(isHeld && claim.metadata.deletionTimestamp)) {
    if (isHeld) await run.edit(CLAIMS, claim, { removeFinalizers: [MOVE_FINALIZER] });
    return;
  }
  if (!saved) return;
  if (await isNamespaceGoing(run)) {
    if (isOriginal) await dropClaim(run, claim);
    return release(run, run.pvName, original);
  }
  // A claim that this move made for the target, and that was never bound, has no data.
  if (claim && !isOriginal && claim.spec?.volumeName === run.move.target?.name) await deleteUnbound(run);
  await reserve(run, run.pvName, original.name);
  const volumeName = await recreateClaim(run, run.pvName, from);
  if (volumeName === run.pvName) return;
  throw new Failure("Conflict", `another claim of that name has appeared, and has PV ${volumeName}`, {
    fix: `PV ${run.pvName} keeps the data. Stop the pods of that claim, and delete it.`,
  });
}

async function deleteUnbound(run: Run): Promise<void> {
  const { namespace, name } = run.move.claim;
  await run.view.client.delete({ resource: CLAIMS, namespace, name });
  await run.until(async () => {
    const claim = await run.claim();
    if (!claim?.metadata.deletionTimestamp) return undefined;
    await dropClaim(run, claim);
    return { what: "the unbound claim has not gone", fix: "Check its finalizers." };
  });
}

/** Only a volume that was made for this move is destroyed. It holds nothing but a copy, so it need not be kept. */
async function discardTarget(run: Run): Promise<void> {
  const { name = "", madeFor } = run.move.target ?? {};
  if (!madeFor) return;
  await run.until(async () => {
    const claim = await run.claim(nameOf(run.move));
    return claim && { what: `claim ${nameOf(run.move)} has not gone`, fix: "Check the node of the pod that has it." };
  });
  const pv = await run.pv(name);
  if (pv?.spec?.claimRef?.uid !== madeFor || pv.spec.persistentVolumeReclaimPolicy === "Delete") return;
  const isStowages = KEYS.format in (pv.metadata.annotations ?? {});
  const spec = { persistentVolumeReclaimPolicy: "Delete" };
  await run.edit(PVS, pv, { ...(isStowages && endKeeping(madeFor, undefined)), spec });
}
