// Makes a real claim, has a pod write to it, and removes it again, with its volume.
import { randomBytes } from "node:crypto";
import type { V1PersistentVolume } from "@kubernetes/client-node";
import { sleep } from "../../base/async.ts";
import { invalid } from "../../base/failure.ts";
import { tolerate } from "../../kube/errors.ts";
import { targetOf } from "../../kube/objects.ts";
import { CLAIMS, PVS } from "../../kube/resources.ts";
import { pvNameFor, type Claim } from "../../records/claim.ts";
import { KUBERNETES_KEYS } from "../../records/keys.ts";
import { classNameOf, type StorageClass } from "../../records/storage-class.ts";
import {
  failed,
  isFailure,
  ok,
  outcomeOf,
  problem,
  recorded,
  secondsSince,
  type Entry,
  type Verdict,
} from "../../cluster/findings.ts";
import { asCallers, listAll, type ClusterView } from "../../cluster/view.ts";
import { chooseNode, writeInPod } from "./smoke-pod.ts";

const POLL_MS = 100;

export interface Smoke {
  storageClass: StorageClass;
  timeoutMs: number;
  /** For the pod, in place of Stowage's own. */
  image?: string;
  /** Takes over Ctrl-C, which then ends only the waits for the volume and the pod, so that the claim is still removed. */
  trapInterrupt(): AbortSignal;
}

export function smokeClass(view: ClusterView, className: string): StorageClass {
  const storageClass = view.ownClassOf({ className });
  if (storageClass) return storageClass;
  const own = view.ownClasses;
  throw invalid(
    `${view.names.provisioner} has no StorageClass named ${className}`,
    own.length > 0 ? `Give --smoke one of: ${own.map(({ name }) => name).join(", ")}.` : "Create the class first.",
  );
}

export async function smokeTest(view: ClusterView, smoke: Smoke, lackingVm: ReadonlySet<string>): Promise<Entry[]> {
  const entry = async (subject: string, step: Promise<Verdict>): Promise<Entry> => {
    const outcome = await outcomeOf(step);
    const verdict = isFailure(outcome) ? failed(asCallers(outcome)) : outcome;
    return { group: "Smoke test", subject, code: `smoke-${subject}`, ...verdict };
  };
  const interrupt = smoke.trapInterrupt();
  const node = await chooseNode(view, smoke.storageClass, lackingVm);
  const nodeName = typeof node === "string" ? node : undefined;
  const claim = await outcomeOf(createClaim(view, smoke.storageClass, lackingVm, nodeName));
  if (isFailure(claim)) return [await entry("create", Promise.reject(claim))];
  const created = await entry("create", awaitBinding(view, claim, smoke, interrupt));
  const write = async (): Promise<Verdict> =>
    typeof node === "string" ? writeInPod(view, claim, { ...smoke, nodeName: node, interrupt }) : node;
  // A claim that has taken someone's PV is never written to.
  const isNew = created.status === "ok" && view.claims.get(claim.key)?.volumeName === pvNameFor(claim);
  const written = isNew ? [await entry("pod", write())] : [];
  return [created, ...written, await entry("delete", remove(view, claim, smoke, isNew && nodeName !== undefined))];
}

async function createClaim(
  view: ClusterView,
  { name: className, waitsForConsumer }: StorageClass,
  lackingVm: ReadonlySet<string>,
  nodeName?: string,
): Promise<Claim> {
  // Kubernetes would bind such a PV in place of a new one, and removing the claim could then destroy its data.
  const spare = (await listAll<V1PersistentVolume>(view.client, { resource: PVS })).find(
    (volume) => !volume.spec?.claimRef && classNameOf(volume) === className,
  );
  if (spare) {
    throw invalid(
      `PV ${spare.metadata.name} of this class is free, and the test's claim could take it`,
      "Test another class, or reserve that PV with a claimRef.",
    );
  }
  // A claim for a node that is no VM of the back end would be handed back to the scheduler, which has no pod for it.
  const all = [...view.nodes.values()];
  const vms = all.filter(({ name }) => !lackingVm.has(name));
  const nodes = vms.length > 0 ? vms : all;
  const node = view.nodes.get(nodeName ?? "") ?? nodes.find(({ ready }) => ready) ?? nodes[0];
  if (waitsForConsumer && !node) throw invalid("the class waits for a consumer, and there is no node", "Add a node.");
  const metadata = {
    namespace: view.namespace,
    name: `stowage-smoke-${randomBytes(4).toString("hex")}`,
    // This does the scheduler's work, so that a failure to create is told apart from a failure to run the pod.
    annotations: waitsForConsumer ? { [KUBERNETES_KEYS.selectedNode]: node?.name } : {},
  };
  const spec = {
    storageClassName: className,
    accessModes: ["ReadWriteOnce"],
    resources: { requests: { storage: "1Gi" } },
  };
  const claim = { metadata, spec };
  return view.claims.create(claim, {});
}

async function awaitBinding(
  view: ClusterView,
  started: Claim,
  { timeoutMs }: Smoke,
  interrupt: AbortSignal,
): Promise<Verdict> {
  view.caller.progress(`Waiting for claim ${started.key} to bind`);
  const began = performance.now();
  for (; performance.now() - began < timeoutMs && !interrupt.aborted; await sleep(POLL_MS)) {
    const claim = await view.claims.fetch(started, {});
    if (claim?.phase === "Bound") return ok(`claim ${claim.key} was bound in ${secondsSince(began)}`);
    if (claim?.lastFailure) return recorded(claim.lastFailure);
  }
  const fix = "Fix the problems that the other checks found, or allow longer with --timeout.";
  return problem(`claim ${started.key} was still not bound after ${secondsSince(began)}`, fix);
}

/** After a pod, the delete has to wait until the node has let the volume go, so its first refusal is no verdict. */
async function remove(view: ClusterView, started: Claim, { timeoutMs }: Smoke, hadPod: boolean): Promise<Verdict> {
  view.caller.progress(`Removing claim ${started.key} and its volume`);
  const name = pvNameFor(started);
  const began = performance.now();
  let lastFailure: string | undefined;
  for (; performance.now() - began < timeoutMs && (hadPod || !lastFailure); await sleep(POLL_MS)) {
    const claim = await view.claims.fetch(started, {});
    const volume = await view.pvs.fetch({ name }, {});
    if (!claim && !volume) return ok(`the claim and any volume were gone in ${secondsSince(began)}`);
    if (claim?.volumeName && claim.volumeName !== name) {
      const fix = `Set that PV's reclaim policy to Retain, and then delete claim ${claim.key}.`;
      return problem(`the claim has taken the existing PV ${claim.volumeName}, so it is left in place`, fix);
    }
    if (volume && volume.details?.policy !== "Delete") {
      await view.pvs.edit(volume, { spec: { persistentVolumeReclaimPolicy: "Delete" } }, {}).catch(tolerate(409));
    } else if (claim && !claim.deleting) {
      const { uid, resourceVersion } = claim;
      await view.client.delete(targetOf(CLAIMS, claim), { uid, resourceVersion }).catch(tolerate(409));
    }
    lastFailure = volume?.details?.lastFailure;
  }
  if (lastFailure) return recorded(`PV ${name} is not gone: ${lastFailure}`);
  return problem(`claim ${started.key} or PV ${name} is not gone yet`, `See why: stowage explain ${started.key}`);
}
