// The PV that a move's data goes to, and the claim by which the move has it until the switch.
import { Failure } from "../../base/failure.ts";
import { CLAIMS, PVS } from "../../kube/resources.ts";
import { endKeeping } from "../../records/kept.ts";
import { KEYS } from "../../records/keys.ts";
import { readMove, type Move } from "../../records/move.ts";
import { awaitsBinder, existingPV, reserve, specOn } from "./handover.ts";
import { buildClaim, nameOf } from "./objects.ts";
import type { Run } from "./run.ts";

export function targetOf({ move }: Run): NonNullable<Move["target"]> {
  if (move.target) return move.target;
  throw new Failure("NotFound", "the move's record names no new volume", { fix: "Start again." });
}

export async function createTargetClaim(run: Run): Promise<void> {
  const { move } = run;
  const claim = buildClaim(move, (await run.source()).spec?.volumeMode);
  if (move.mode === "copy") return move.target ? undefined : run.ensure(CLAIMS, claim);
  const { name } = targetOf(run);
  await reserve(run, name, nameOf(move));
  await run.until(async () => awaitsBinder(await existingPV(run, name)));
  await run.ensure(CLAIMS, { ...claim, spec: specOn(await existingPV(run, name), move.to) });
}

/** Notes the PV that the move's own claim has got, if it has one, and makes sure that its volume stays. */
export async function recordTarget(run: Run): Promise<void> {
  const claim = await run.claim(nameOf(run.move));
  const pv = claim?.spec?.volumeName ? await run.pv(claim.spec.volumeName) : undefined;
  if (!claim || pv?.spec?.claimRef?.uid !== claim.metadata.uid) return;
  const { name } = pv.metadata;
  const policy = pv.spec.persistentVolumeReclaimPolicy ?? "Retain";
  const madeFor = name.includes(claim.metadata.uid) ? claim.metadata.uid : undefined;
  if (!run.move.target) await run.record({ target: { name, policy, madeFor } });
  if (policy !== "Retain") await run.edit(PVS, pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
}

export function deleteTargetClaim({ view, move }: Run): Promise<void> {
  return view.client.delete({ resource: CLAIMS, namespace: move.claim.namespace, name: nameOf(move) });
}

/** Once a claim of that name has been bound to the target, a pod may have written there, and the only way is forward. */
export async function hasSwitched(run: Run): Promise<boolean> {
  const pv = run.move.target && (await run.pv(run.move.target.name));
  const { name, uid } = pv?.spec?.claimRef ?? {};
  // The PV of an earlier move still names the claim that left it.
  return pv !== undefined && name === run.move.claim.name && Boolean(uid) && uid !== readMove(pv)?.claim.uid;
}

/** Takes the target's reservation for the claim's name back, unless a claim has just been bound to it. */
export async function withdrawTarget(run: Run): Promise<void> {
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

/** Only a volume that was made for this move is destroyed. It holds nothing but a copy, so it need not be kept. */
export async function discardTarget(run: Run): Promise<void> {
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
