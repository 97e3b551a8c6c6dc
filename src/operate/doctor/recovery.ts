// What a controller asks of a back end only after a fault. A proxy or a role may allow a clean create and not these.
import { randomUUID } from "node:crypto";
import type { Backend } from "../../backends/backend.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { isFailure, ok, outcomeOf, problem, unchecked, type Finding, type Verdict } from "../../cluster/findings.ts";
import type { ClusterView } from "../../cluster/view.ts";

const PATIENCE_MS = 20_000;

export async function checkRecovery(view: ClusterView, backendRef: BackendRef): Promise<Finding> {
  view.caller.progress(`Rehearsing a recovery on ${view.describe(backendRef)}`);
  return { subject: "recovery", code: "recovery", ...(await judge(view, backendRef)) };
}

async function judge(view: ClusterView, backendRef: BackendRef): Promise<Verdict> {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const failure = await outcomeOf(view.open(backendRef).then((backend) => rehearse(view, backend, backendRef, signal)));
  if (!isFailure(failure)) return ok("it answers what is asked after a crash or a lost reply");
  if (signal.aborted) {
    return unchecked(
      `the search took over ${PATIENCE_MS / 1000} s`,
      "Run doctor again when the back end is less busy.",
    );
  }
  return problem(`after a crash or a lost reply, claims would wait: ${failure.message}`, failure.fix);
}

async function rehearse(
  view: ClusterView,
  backend: Backend,
  { endpoint }: BackendRef,
  signal: AbortSignal,
): Promise<void> {
  const isRecorded = (id: string): boolean => view.pvsReferringTo([id]).length > 0;
  // No claim has this uid, so the search has to go all the way to its proof that there is no such volume.
  const owner = { tag: view.ownerTag ?? "00000000", uid: randomUUID() };
  await backend.volumes.find(owner, { signal, isRecorded, earlier: { deadline: 0 } });
  const sample = [...view.pvs.values()].find(({ details }) => details?.record?.endpoint === endpoint)?.details?.record;
  if (sample) await backend.attacher?.holders(sample.id, { signal });
}
