// Makes deleted claims again, on the volumes that have outlasted them. Each step follows from what the cluster shows,
// so a run can be repeated.
import { isDeepStrictEqual } from "node:util";
import type { V1PersistentVolume, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { mapLimited } from "../../base/async.ts";
import { groupBy } from "../../base/collections.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { nearest } from "../../base/text.ts";
import { failed, note, ok, outcomeOf, type Entry, type Verdict } from "../../cluster/findings.ts";
import { keptOf } from "../../cluster/keeping.ts";
import { checkOriginal, isUnboundCopy } from "../../cluster/ownership.ts";
import { usersOf } from "../../cluster/users.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { tolerate } from "../../kube/errors.ts";
import { keyOf, targetOf, timeOf, type Edit, type Wire } from "../../kube/objects.ts";
import { CLAIMS, NAMESPACES, PVS } from "../../kube/resources.ts";
import { readSavedMetadata, recordKept } from "../../records/kept.ts";
import { KEYS, VOLUME_FINALIZER } from "../../records/keys.ts";
import { readMigratingPV, type Manifest } from "../../records/migration.ts";
import { isManaged, type ClaimRef } from "../../records/pv.ts";
import { bindReserved } from "../binding.ts";
import {
  deletedClaims,
  describeDeletion,
  isBeingUndeleted,
  successorNameOf,
  type DeletedClaim,
} from "./deleted-claims.ts";

/** This is ample for making the PV that replaces one which is being deleted. */
const REPRIEVE_MS = 600_000;

export type UndeleteRequest = { kind: "claim" | "pv" | "namespace"; key: string };

interface How {
  apply: boolean;
  timeoutMs: number;
}

export async function undelete(view: ClusterView, request: UndeleteRequest, how: How): Promise<Entry[]> {
  view.require(view.claims, view.pvs, view.classes, view.attachments, view.nodes);
  const all = deletedClaims(view);
  const chosen = all.filter(({ name, details }) => isChosen(request, name, details.claim));
  if (chosen.length === 0) return [nothingToUndelete(view, request, all)];
  const byClaim = groupBy(chosen, ({ details }) => keyOf(details.claim));
  return (await mapLimited(byClaim, 8, ([key, pvs]) => undeleteClaim(view, key, pvs, how))).flat();
}

export function isChosen({ kind, key }: UndeleteRequest, pvName: string, claim: ClaimRef | undefined): boolean {
  return key === { pv: pvName, claim: claim && keyOf(claim), namespace: claim?.namespace }[kind];
}

function nothingToUndelete(view: ClusterView, { kind, key }: UndeleteRequest, all: readonly DeletedClaim[]): Entry {
  const hasClaims = {
    claim: () => view.claims.get(key) !== undefined,
    pv: () => view.claimsNaming(key).length > 0,
    namespace: () => [...view.claims.values()].some(({ namespace }) => namespace === key),
  }[kind]();
  const subject = `${kind === "pv" ? "PV" : kind} ${key}`;
  if (hasClaims)
    return {
      group: "Undelete",
      subject,
      code: "none",
      ...note("it is in use, and no deleted claim's volume is kept for it"),
    };
  const name = key.split("/").at(-1) ?? "";
  const isNamespace = kind === "claim" && all.some(({ details }) => details.claim.namespace === name);
  const meant = nearest(
    key,
    all.flatMap((pv) => [pv.name, keyOf(pv.details.claim), pv.details.claim.namespace]),
  );
  const hint = isNamespace
    ? `For the claims of namespace ${name}, use --all -n ${name}. `
    : meant
      ? `The nearest name is ${meant}. `
      : "";
  throw invalid(
    `no volume is kept for ${subject}`,
    `${hint}stowage list shows the deleted claims that can be undeleted.`,
  );
}

async function undeleteClaim(view: ClusterView, key: string, pvs: readonly DeletedClaim[], how: How): Promise<Entry[]> {
  const [pv = pvs[0]] = pvs.filter(isBeingUndeleted);
  if (!pv) return [];
  const entries: Entry[] = [];
  const add = (subject: string, code: string, verdict: Verdict): void => {
    entries.push({
      group: `Claim ${key}`,
      subject,
      code,
      ...verdict,
      facts: { claim: key, pv: pv.name, volumeId: pv.volumeId },
    });
  };
  const failure = await outcomeOf(
    (async () => {
      const obstacle = findObstacle(view, pv, pvs);
      if (obstacle) throw obstacle;
      add("volume", "volume", ok(`PV ${pv.name}, ${formatQuantity(pv.details.bytes)}, ${describeDeletion(pv)}`));
      const plan = await planUndelete(view, pv);
      if (plan.caution) add("namespace", "caution", plan.caution);
      if (how.apply) await carryOut(view, pv, plan, how.timeoutMs);
    })(),
  );
  if (failure) add("result", failure.code === "Timeout" ? "interrupted" : "refused", failed(asCallers(failure)));
  else if (how.apply) add("result", "undeleted", ok("the claim is bound to its volume again"));
  else add("result", "planned", note("nothing has been changed", "Add --apply to carry it out."));
  return entries;
}

function findObstacle(view: ClusterView, pv: DeletedClaim, namesakes: readonly DeletedClaim[]): Failure | undefined {
  const refusal = (cause: string, fix: string): Failure => new Failure("Conflict", cause, { fix });
  const key = keyOf(pv.details.claim);
  const existing = view.claims.get(key);
  if (existing && (existing.deleting || (existing.volumeName ?? pv.name) !== pv.name || !isBeingUndeleted(pv))) {
    return refusal(
      `a claim of that name exists${existing.deleting ? " and is being deleted" : ""}, and is never replaced`,
      "If it is a new, empty one, stop its pods and whatever makes it again, and delete it. Then run this again.",
    );
  }
  if (isBeingUndeleted(pv)) return undefined;
  // The latest is often an empty volume, which a controller had made for the name after the mistake.
  if (namesakes.length > 1) {
    const choices = namesakes.map((one) => {
      const since = keptOf(one)?.since;
      return `pv/${one.name} (${since ? `deleted at ${new Date(since).toISOString()}` : describeDeletion(one)})`;
    });
    return refusal(
      `${namesakes.length} deleted claims had that name`,
      `Give stowage undelete one of these: ${choices.join(", ")}`,
    );
  }
  if (pv.details.isDeleteBegun) {
    return refusal(
      "Stowage has already asked the back end to destroy its volume",
      `If stowage audit still lists the volume, set the policy of PV ${pv.name} to Retain, delete that PV, and use stowage import.`,
    );
  }
  const { pvs, claims, attachments } = usersOf(view, pv);
  const other = pvs.find(({ name }) => name !== pv.name);
  if (other)
    return refusal(
      `PV ${other.name} refers to the same volume`,
      "Use that PV, or set its policy to Retain and delete it.",
    );
  if (claims[0]) return refusal(`claim ${claims[0].key} names its PV`, "Delete that claim, which has no data.");
  if (pv.deleting && (attachments.length > 0 || pv.leftDisks?.length))
    return refusal("its volume is still attached", `Wait until it is detached: see stowage explain pv/${pv.name}`);
  return isUnboundCopy(pv) ? checkOriginal(view, pv, undefined) : undefined;
}

interface Plan {
  /** What takes the place of a PV that is being deleted, which Kubernetes binds to no claim. */
  successor?: Manifest;
  newClaim?: V1PersistentVolumeClaim;
  needsNamespace: boolean;
  caution?: Verdict;
}

async function planUndelete(view: ClusterView, pv: DeletedClaim): Promise<Plan> {
  const { client } = view;
  const { namespace, name } = pv.details.claim;
  const [raw, home] = await Promise.all([
    client.get<V1PersistentVolume>(targetOf(PVS, pv)),
    client.get({ resource: NAMESPACES, name: namespace }),
  ]);
  if (raw?.metadata.uid !== pv.uid)
    throw new Failure("NotFound", `PV ${pv.name} has just gone`, { fix: "Run this again." });
  if (home?.metadata.deletionTimestamp)
    throw new Failure("Conflict", `namespace ${namespace} is still being deleted`, {
      fix: "Run this again once it has gone.",
    });

  const successor = pv.deleting ? buildSuccessor(view, pv, raw) : undefined;
  const { accessModes, volumeMode, capacity, volumeAttributesClassName } = raw.spec ?? {};
  const spec = {
    volumeName: successor?.metadata.name ?? pv.name,
    storageClassName: pv.details.className ?? "",
    accessModes,
    volumeMode,
    volumeAttributesClassName,
    resources: { requests: capacity },
  };
  const metadata = { namespace, name, ...readSavedMetadata(pv.details.keepTerms) };
  const newClaim = view.claims.get(keyOf(metadata)) ? undefined : { metadata, spec };
  if (successor) await client.rehearseCreate({ resource: PVS }, successor);
  if (home && newClaim) await client.rehearseCreate({ resource: CLAIMS, namespace }, newClaim);

  const isNewHome = home && timeOf(home.metadata.creationTimestamp) > timeOf(raw.metadata.creationTimestamp);
  const caution = !home
    ? note(`${namespace} is created, with no labels, quota or roles`, "If it needs those, create it yourself first.")
    : isNewHome
      ? note(`${namespace} is newer than the PV`, "Be sure that its users are the data's owners.")
      : undefined;
  return { successor, newClaim, needsNamespace: !home, caution };
}

function buildSuccessor(view: ClusterView, pv: DeletedClaim, raw: Wire<V1PersistentVolume>): Manifest {
  const { metadata, spec } = readMigratingPV(raw, view).manifest;
  const { [KEYS.boundUid]: _, ...annotations } = { ...metadata.annotations, ...reservation(pv).annotations };
  const { isRecordCopied, ownerTag } = pv.details.provenance;
  // A PV that Stowage writes passes for an original, so a copy of unknown origin must not gain the right to delete.
  const persistentVolumeReclaimPolicy = isRecordCopied && !ownerTag ? "Retain" : pv.details.policy;
  const { namespace, name } = pv.details.claim;
  return {
    metadata: {
      name: successorNameOf(pv),
      labels: metadata.labels,
      annotations,
      finalizers: pv.details.ours ? [VOLUME_FINALIZER] : [],
    },
    spec: { ...spec, persistentVolumeReclaimPolicy, claimRef: { namespace, name } },
  };
}

/** The reference keeps its namespace and name throughout, so no other claim can take the volume. */
function reservation(pv: DeletedClaim): Edit & { annotations: Record<string, string> } {
  const { claim, kept } = pv.details;
  const until = Math.max(keptOf(pv)?.until ?? 0, Date.now() + REPRIEVE_MS);
  const { annotations } = recordKept({
    claimUid: claim.uid ?? kept?.claimUid ?? "",
    since: kept?.since ?? Date.now(),
    until,
  });
  return { annotations, spec: pv.deleting ? undefined : { claimRef: { uid: null, resourceVersion: null } } };
}

async function carryOut(view: ClusterView, pv: DeletedClaim, plan: Plan, timeoutMs: number): Promise<void> {
  const { client, pvs } = view;
  const { claim } = pv.details;
  const { successor, newClaim } = plan;
  if (plan.needsNamespace)
    await client.create({ resource: NAMESPACES }, { metadata: { name: claim.namespace } }).catch(tolerate(409));
  // A delete also begins with a conditional write to the PV, so only one of the two can go ahead.
  if (!isBeingUndeleted(pv)) await reserve(view, pv);
  if (successor) await pvs.create(successor, {});
  const pvName = successor?.metadata.name ?? pv.name;
  const volumeName = await bindReserved(view, { pvName, claimKey: keyOf(claim), newClaim }, timeoutMs);
  if (volumeName === pvName) return;
  throw new Failure("Conflict", `another claim of that name has appeared, and has PV ${volumeName}`, {
    fix: `PV ${pvName} keeps the data. If the other claim has no data that you need, delete it, and run this again.`,
  });
}

/** Kubernetes and the controller also write to a PV that has just been released, which is no reason to give up. */
async function reserve(view: ClusterView, pv: DeletedClaim): Promise<void> {
  if (await view.pvs.edit(pv, reservation(pv), {}).catch(tolerate(409))) return;
  const latest = await view.pvs.fetch(pv, {});
  const isSame = isManaged(latest) && latest.uid === pv.uid && latest.deleting === pv.deleting;
  if (isSame && !latest.details.isDeleteBegun && isDeepStrictEqual(latest.details.claim, pv.details.claim))
    return reserve(view, { ...latest, details: { ...latest.details, claim: pv.details.claim } });
  throw new Failure("Conflict", `PV ${pv.name} has changed meanwhile`, { fix: "Run this again." });
}
