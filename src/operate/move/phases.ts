// The phases of a move. Each step follows from what the cluster shows, so any phase can start again from its top.
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { parseQuantity } from "../../base/quantity.ts";
import { PVS } from "../../kube/resources.ts";
import { KEYS, KUBERNETES_KEYS } from "../../records/keys.ts";
import type { Move } from "../../records/move.ts";
import { claimDeleted, existingPV, fence, recreateClaim, release, reserve, triggerResync } from "./handover.ts";
import { nameOf } from "./objects.ts";
import {
  createPods,
  deleteKeys,
  deletePods,
  followWorkload,
  hasSpentPod,
  letPodsGo,
  makePass,
  podOf,
  started,
  waitFor,
} from "./passes.ts";
import type { RawPV, Run } from "./run.ts";
import { createTargetClaim, deleteTargetClaim, recordTarget, targetOf } from "./target.ts";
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
      if (run.move.mode === "compare") await triggerResync(run, claim);
      // A class that waits for a consumer makes no volume for a pod that fits no node.
      const isUnschedulable = receiver?.status?.conditions?.some(({ reason }) => reason === "Unschedulable");
      const waitsForPod = run.view.classes.get(run.move.to.className)?.waitsForConsumer && isUnschedulable;
      return receiver && waitsForPod ? waitFor(run, "pod", receiver) : waitFor(run, "pvc", claim);
    });
    await recordTarget(run);
    if (!isForOnePod(run.move)) await makePass(run, "first");
  }
  await run.until(async () => {
    const { others } = await findUsers(run.view.client, run.move);
    if (others.length === 0) return undefined;
    return { what: `the claim is in use by ${describePods(others)}`, fix: "Stop that now, and the move goes on." };
  });
  // A pod that has failed meanwhile is found before anything is stopped.
  if (run.move.mode !== "discard") await started(run, "receive");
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
  if ((source.spec?.claimRef?.uid ?? claim.uid) !== claim.uid) throw overtaken();
  // The files belong to the old volume's group, which kubelet gives to the pods of a PV that names it.
  const gid = source.metadata.annotations?.[KUBERNETES_KEYS.gid];
  if (mode === "copy" && gid && gid !== target.metadata.annotations?.[KUBERNETES_KEYS.gid])
    await run.edit(PVS, target, { annotations: { [KUBERNETES_KEYS.gid]: gid } });
  await letPodsGo(run);
  await reserve(run, name, claim.name);
  // A claim that a controller makes from its old template gets the old volume, rather than a new and empty one.
  if (!suitsOldClaim(run.move, target)) await reserve(run, run.pvName, claim.name);
  await deleteTargetClaim(run);
  if ((await recreateClaim(run, name, to)) !== name) throw overtaken();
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

function overtaken(): Failure {
  return new Failure("Conflict", "another program made the claim again first, and it did not fit the new volume", {
    fix: "Pause the program that makes this claim, or give it the new size and access modes, and start again.",
  });
}
