// Gives a move up, from any point before a claim has been bound to the target.
import { Failure } from "../../base/failure.ts";
import { CLAIMS } from "../../kube/resources.ts";
import { MOVE_FINALIZER } from "../../records/keys.ts";
import { dropClaim, isNamespaceGoing, recreateClaim, release, reserve } from "./handover.ts";
import { deleteKeys, letPodsGo } from "./passes.ts";
import type { Run } from "./run.ts";
import { deleteTargetClaim, discardTarget, recordTarget, withdrawTarget } from "./target.ts";
import { scaleWorkloads } from "./workloads.ts";

export async function undoing(run: Run): Promise<void> {
  await letPodsGo(run);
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
    fix: `PV ${run.pvName} keeps the data. If the other claim has no data that you need, stop its pods and delete it.`,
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
