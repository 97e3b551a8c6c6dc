import type { CoreV1Event, V1PersistentVolumeClaim, V1Pod } from "@kubernetes/client-node";
import { formatQuantity } from "../../base/quantity.ts";
import {
  failed,
  isFailure,
  note,
  ok,
  outcomeOf,
  problem,
  recorded,
  unchecked,
  type Entry,
  type Finding,
} from "../../cluster/findings.ts";
import { asCallers, listAll, type ClusterView } from "../../cluster/view.ts";
import { nextSteps } from "../../controllers/table.ts";
import type { KubeClient } from "../../kube/client.ts";
import { tolerate } from "../../kube/errors.ts";
import { keyOf } from "../../kube/objects.ts";
import { CLAIMS, EVENTS, named, PODS, SNAPSHOTS } from "../../kube/resources.ts";
import type { Attachment } from "../../records/attachment.ts";
import { pvNameFor, sourceKey, sourceKeyOf, type Claim } from "../../records/claim.ts";
import { claimKeyOf, type PV } from "../../records/pv.ts";
import { classNameOf } from "../../records/storage-class.ts";
import { provisionerOfClass } from "../discovery.ts";
import { checkLeader } from "../leadership.ts";
import { moveEntries } from "../move/describe.ts";
import { checkPermissions } from "../permissions.ts";
import { claimKeysOf, seenAt, type Pod } from "../pods.ts";
import { contentOf, judgeContent, judgeUnbound } from "../snapshots.ts";
import { unknownName } from "../unknown-name.ts";
import { checkWebhooks } from "../webhooks.ts";
import { explainPods } from "./pods.ts";

/** The key of a claim, a pod or a snapshot is `namespace/name`; a PV's and an attachment's is the name. */
export type Question = { kind: "claim" | "pod" | "pv" | "attachment" | "snapshot"; key: string };

interface Objects {
  claims: Claim[];
  volumes: PV[];
  attachments: Attachment[];
}

export async function explain(view: ClusterView, question: Question): Promise<Entry[]> {
  view.require(view.claims, view.pvs, view.classes, view.attachments, view.nodes);
  const entries =
    question.kind === "snapshot" ? explainSnapshot(view, question.key) : await explainObjects(view, question);
  const leader = await checkLeader(view);
  if (!entries.some(({ facts }) => facts?.needsController)) {
    return [...entries, leader.status === "problem" ? { ...leader, status: "note" } : leader];
  }
  const permissions = leader.status === "ok" ? await checkPermissions(view, leader) : [];
  return [...entries, leader, ...permissions.filter(({ status }) => status === "problem")];
}

async function explainObjects(view: ClusterView, question: Question): Promise<Entry[]> {
  const pod = await podMeant(view, question);
  const { claims, volumes, attachments } = pod ? objectsOfPod(view, pod) : objectsOf(view, question);
  const sources = claims.flatMap((claim) => {
    const key = `${claim.namespace}/${claim.request?.dataSource?.name}`;
    return sourceKeyOf(claim) === sourceKey(SNAPSHOTS, key) && view.snapshots.get(key) ? key : [];
  });
  const sections = await Promise.all([
    moveEntries([question.key, ...[...claims, ...volumes].map(({ key }) => key)].flatMap(view.movesOf)),
    ...claims.map((claim) => explainClaim(view, claim)),
    ...sources.map((key) => explainSnapshot(view, key)),
    ...volumes.map((volume) => explainVolume(view, volume)),
    ...attachments.map((attachment) => explainAttachment(view, attachment)),
    ...claims.filter(({ phase, deleting }) => phase !== "Bound" || deleting).map((claim) => checkWebhooks(view, claim)),
    explainPods(view, claims, pod),
    pod ? missingClaims(view, pod) : [],
  ]);
  return sections.flat();
}

/** It works for one that has been deleted, for as long as its content is there. */
function explainSnapshot(view: ClusterView, key: string): Entry[] {
  view.require(view.snapshots, view.contents);
  const snapshot = view.snapshots.get(key);
  const content = snapshot ? contentOf(view, snapshot) : view.contentsNaming(key)[0];
  const verdict = content ? judgeContent(view, content) : snapshot && judgeUnbound(view, snapshot);
  if (!verdict) throw unknownName("VolumeSnapshot", key, view.snapshots.values());
  return [{ group: `VolumeSnapshot ${key}`, subject: "state", code: "snapshot", ...verdict }];
}

/** A name that no claim has, or had, may be a pod's. */
async function podMeant(view: ClusterView, { kind, key }: Question): Promise<Pod | undefined> {
  const isClaim =
    view.claims.get(key) ??
    view.movesOf(key)[0] ??
    [...view.pvs.values()].some(({ details }) => details && claimKeyOf(details) === key);
  if (kind !== "pod" && (kind !== "claim" || isClaim)) return undefined;
  const [namespace, name] = key.split("/");
  const reading = view.client.get<V1Pod>({ resource: PODS, namespace, name });
  if (kind === "claim") return reading.catch(tolerate(403));
  const pod = await outcomeOf(reading);
  if (!pod || isFailure(pod)) throw pod ? asCallers(pod) : unknownName("pod", key, []);
  return pod;
}

function objectsOfPod(view: ClusterView, pod: Pod): Objects {
  const keys = [...new Set(claimKeysOf(pod))].filter((key) => view.claims.get(key));
  const each = keys.map((key) => objectsOf(view, { kind: "claim", key }));
  return {
    claims: each.flatMap(({ claims }) => claims),
    volumes: each.flatMap(({ volumes }) => volumes),
    attachments: each.flatMap(({ attachments }) => attachments),
  };
}

function missingClaims(view: ClusterView, pod: Pod): Entry[] {
  const verdict = problem("it does not exist", "Create it, or correct the pod's claimName.");
  const missing = claimKeysOf(pod).filter((key) => !view.claims.get(key));
  return missing.map((key) => ({ group: `Claim ${key}`, subject: "state", code: "state", ...verdict }));
}

function objectsOf(view: ClusterView, { kind, key }: Question): Objects {
  if (kind === "attachment") {
    const attachment = view.attachments.get(key);
    if (!attachment) throw unknownName("VolumeAttachment", key, view.attachments.values());
    return { claims: [], volumes: [], attachments: [attachment] };
  }
  const claim = kind === "claim" ? view.claims.get(key) : undefined;
  // PVs of earlier claims of that name count too: they are what is left to explain once a claim is deleted.
  const volumes = [...view.pvs.values()].filter(({ name, details, move }) =>
    kind === "pv"
      ? name === key
      : name === claim?.volumeName || (details && claimKeyOf(details) === key) || (move && keyOf(move.claim) === key),
  );
  if (!claim && volumes.length === 0) {
    throw kind === "pv" ? unknownName("PV", key, view.pvs.values()) : unknownName("claim", key, view.claims.values());
  }
  const names = new Set([...volumes.map(({ name }) => name), claim?.volumeName ?? (claim && pvNameFor(claim))]);
  const attachments = [...names].flatMap((name) => view.attachmentsOfPV(name ?? ""));
  return { claims: claim ? [claim] : [], volumes, attachments };
}

async function explainClaim(view: ClusterView, claim: Claim): Promise<Entry[]> {
  const { phase, className, volumeName, bytes, deleting, resizing } = claim;
  const isAtRest = phase === "Bound" && !deleting;
  const state = [
    phase === "Bound" ? `Bound to ${volumeName}` : phase,
    ...(deleting ? ["being deleted"] : []),
    ...(resizing ? [resizing.type] : []),
    `asks for ${formatQuantity(bytes)} of ${className ? `class ${className}` : "no class"}`,
  ];
  return section(`Claim ${claim.key}`, (isAtRest ? ok : note)(state.join(", ")), async () => {
    const steps = await nextSteps(view, "claim", claim);
    return [...steps, ...lastFailure(claim.lastFailure), ...(steps.length > 0 ? await lastEvent(view, claim) : [])];
  });
}

function explainVolume(view: ClusterView, volume: PV): Promise<Entry[]> {
  const { details, deleting } = volume;
  const isOrphaned = details?.claim?.uid && view.claims.get(claimKeyOf(details) ?? "")?.uid !== details.claim.uid;
  const state = [
    details ? `${details.phase}, policy ${details.policy}` : "made by another provisioner, or by hand",
    ...(isOrphaned ? ["its claim has been deleted"] : []),
    ...(deleting ? ["being deleted"] : []),
    ...(details?.record ? [`volume ${details.record.id} on ${view.describe(details.record)}`] : []),
  ];
  return section(`PV ${volume.name}`, (isOrphaned || deleting ? note : ok)(state.join(", ")), async () => [
    ...(await nextSteps(view, "pv", volume)),
    ...lastFailure(details?.lastFailure),
  ]);
}

function explainAttachment(view: ClusterView, attachment: Attachment): Promise<Entry[]> {
  const { name, nodeName, attached, deleting } = attachment;
  const state = `${deleting ? "being detached from" : attached ? "attached to" : "not yet attached to"} node ${nodeName}`;
  return section(`VolumeAttachment ${name}`, (attached && !deleting ? ok : note)(state), async () => [
    ...(await nextSteps(view, "attachment", attachment)),
    ...lastFailure(attachment.lastFailure),
  ]);
}

function lastFailure(explanation: string | undefined): Finding[] {
  return explanation ? [{ subject: "last failure", code: "last-failure", ...recorded(explanation) }] : [];
}

async function section(group: string, state: ReturnType<typeof ok>, look: () => Promise<Finding[]>): Promise<Entry[]> {
  const outcome = await outcomeOf(look());
  const findings = isFailure(outcome) ? [{ subject: "back end", code: "back-end", ...failed(outcome) }] : outcome;
  return [{ subject: "state", code: "state", ...state }, ...findings].map((finding) => ({ group, ...finding }));
}

/** The claim's latest event from any source, which is all there is to go by when another provisioner has the claim. */
async function lastEvent({ client }: ClusterView, { namespace, uid, lastFailure: known }: Claim): Promise<Finding[]> {
  const about = { subject: "last event", code: "event" };
  const query = { fieldSelector: `involvedObject.uid=${uid}` };
  const events = await outcomeOf(listAll<CoreV1Event>(client, { resource: EVENTS, namespace }, query));
  if (isFailure(events)) return [{ ...about, ...unchecked(events.message, asCallers(events).fix) }];
  const warnings = events.filter(({ type }) => type === "Warning");
  const latest = (warnings.length > 0 ? warnings : events).sort((a, b) => seenAt(a) - seenAt(b)).at(-1);
  if (!latest || latest.message === known) return [];
  return [{ ...about, ...note(`${latest.reason} at ${new Date(seenAt(latest)).toISOString()}: ${latest.message}`) }];
}

/** The provisioner that a claim's class names, which tells which of several deployments to ask. */
export async function provisionerOf(client: KubeClient, key: string): Promise<string | undefined> {
  const [namespace, name = ""] = key.split("/");
  const claims = listAll<V1PersistentVolumeClaim>(client, { resource: CLAIMS, namespace }, named(name));
  const [claim] = (await claims.catch(tolerate(403))) ?? [];
  return provisionerOfClass(client, claim && classNameOf(claim));
}
