// The smoke test's claims.
import type { V1PersistentVolume, V1TypedLocalObjectReference } from "@kubernetes/client-node";
import { invalid } from "../../../base/failure.ts";
import { formatQuantity } from "../../../base/quantity.ts";
import { ok, problem, recorded, secondsSince, type Verdict } from "../../../cluster/findings.ts";
import { keptOf, keptUntil } from "../../../cluster/keeping.ts";
import { listAll } from "../../../cluster/view.ts";
import { tolerate } from "../../../kube/errors.ts";
import { targetOf } from "../../../kube/objects.ts";
import { CLAIMS, PVS } from "../../../kube/resources.ts";
import { pvNameFor, type Claim } from "../../../records/claim.ts";
import { endKeeping } from "../../../records/kept.ts";
import { KUBERNETES_KEYS } from "../../../records/keys.ts";
import { classNameOf } from "../../../records/storage-class.ts";
import { poll } from "../../poll.ts";
import { ALLOW_LONGER, type Run } from "./run.ts";

export interface ClaimTerms {
  name: string;
  size: string;
  /** The node that the volume is for, if its class waits for a consumer. */
  nodeName?: string;
  dataSource?: V1TypedLocalObjectReference;
}

export async function createClaim(run: Run, { name, size, nodeName, dataSource }: ClaimTerms): Promise<Claim> {
  const { view, storageClass } = run;
  // Kubernetes would bind such a PV in place of a new one, and removing the claim could then destroy its data.
  const spare = (await listAll<V1PersistentVolume>(view.client, { resource: PVS })).find(
    (volume) => !volume.spec?.claimRef && classNameOf(volume) === storageClass.name,
  );
  if (spare) {
    throw invalid(
      `PV ${spare.metadata.name} of this class is free, and the test's claim could take it`,
      "Test another class, or reserve that PV with a claimRef.",
    );
  }
  if (storageClass.waitsForConsumer && !nodeName)
    throw invalid("the class waits for a consumer, and there is no node", "Add a node.");
  // This does the scheduler's work, so that a failure to create is told apart from a failure to run the pod.
  const annotations = storageClass.waitsForConsumer ? { [KUBERNETES_KEYS.selectedNode]: nodeName } : {};
  const resources = { requests: { storage: size } };
  const spec = { storageClassName: storageClass.name, accessModes: ["ReadWriteOnce"], resources, dataSource };
  const manifest = { metadata: { namespace: view.namespace, name, annotations }, spec };
  const claim = await view.claims.create(manifest, {});
  run.cleanUps.push(() => removeClaim(run, claim));
  return claim;
}

/** The first failure on the claim ends the wait, unless the caller has just removed its cause and `isPatient`. */
export async function awaitBinding(run: Run, started: Claim, isPatient = false): Promise<Verdict> {
  run.view.caller.progress(`Waiting for claim ${started.key} to bind`);
  const began = performance.now();
  const verdict = await poll(run, async () => {
    const claim = await run.view.claims.fetch(started, {});
    if (claim?.phase === "Bound")
      return checkOwnPV(claim) ?? ok(`claim ${claim.key} was bound in ${secondsSince(began)}`);
    return claim?.lastFailure && !isPatient ? recorded(claim.lastFailure) : undefined;
  });
  return verdict ?? problem(`claim ${started.key} was still not bound after ${secondsSince(began)}`, ALLOW_LONGER);
}

/** A claim that has taken someone's PV is never written to or deleted. */
function checkOwnPV(claim: Claim): Verdict | undefined {
  if (!claim.volumeName || claim.volumeName === pvNameFor(claim)) return undefined;
  const fix = `Set that PV's reclaim policy to Retain, and then delete claim ${claim.key}.`;
  return problem(`the claim has taken the existing PV ${claim.volumeName}, so it is left in place`, fix);
}

export async function growClaim(run: Run, started: Claim, bytes: number): Promise<Verdict | undefined> {
  const { claims, caller } = run.view;
  const size = formatQuantity(bytes);
  caller.progress(`Waiting for claim ${started.key} to grow to ${size}`);
  await claims.edit(started, { unconditional: true, spec: { resources: { requests: { storage: size } } } }, {});
  if (await poll(run, async () => ((await claims.fetch(started, {}))?.capacity ?? 0) >= bytes)) return undefined;
  const { detail, fix = ALLOW_LONGER } = recorded(
    claims.get(started.key)?.resizing?.message || "nothing has acted on it",
  );
  return problem(`claim ${started.key} has not grown to ${size}: ${detail}`, fix);
}

async function removeClaim({ view, timeoutMs }: Run, started: Claim): Promise<Verdict | undefined> {
  view.caller.progress(`Removing claim ${started.key} and its volume`);
  const name = pvNameFor(started);
  const verdict = await poll({ timeoutMs }, async () => {
    const claim = await view.claims.fetch(started, {});
    const pv = await view.pvs.fetch({ name }, {});
    if (!claim && !pv) return ok("gone");
    const taken = claim && checkOwnPV(claim);
    if (taken) return taken;
    if (pv && pv.details?.policy !== "Delete") {
      await view.pvs.edit(pv, { spec: { persistentVolumeReclaimPolicy: "Delete" } }, {}).catch(tolerate(409));
    } else if (pv && keptUntil(pv)) {
      await view.pvs.edit(pv, endKeeping(started.uid, keptOf(pv)), {}).catch(tolerate(409));
    } else if (claim && !claim.deleting) {
      const { uid, resourceVersion } = claim;
      await view.client.delete(targetOf(CLAIMS, claim), { uid, resourceVersion }).catch(tolerate(409));
    }
    // A wait for an ordinary unmount or detach is not recorded as a failure until it has lasted.
    return pv?.details?.lastFailure ? recorded(`PV ${name} is not gone: ${pv.details.lastFailure}`) : undefined;
  });
  if (verdict) return verdict.status === "ok" ? undefined : verdict;
  return problem(`claim ${started.key} or PV ${name} is not gone yet`, `See why: stowage explain ${started.key}`);
}
