// The pods that have a claim, and the Deployments and StatefulSets that a move stops and starts.
import type { V1OwnerReference, V1Pod, V1StatefulSet } from "@kubernetes/client-node";
import { Failure } from "../../base/failure.ts";
import { listAll } from "../../cluster/view.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Wire } from "../../kube/objects.ts";
import { DEPLOYMENTS, PODS, REPLICA_SETS, STATEFUL_SETS } from "../../kube/resources.ts";
import { claimsInUse } from "../../records/claim.ts";
import { FORMAT, KEYS } from "../../records/keys.ts";
import { readHolds, readMove, type Move, type Workload } from "../../records/move.ts";
import type { Pod } from "../pods.ts";
import { nameOf } from "./objects.ts";
import type { Run } from "./run.ts";

const RESOURCES = { Deployment: DEPLOYMENTS, StatefulSet: STATEFUL_SETS };

export interface Users {
  /** Those that have a node come first. */
  pods: Pod[];
  workloads: Workload[];
  /** The pods that have a node, and that the operator has to stop. */
  others: Pod[];
}

export const hasNode = ({ spec }: Pod): boolean => Boolean(spec?.nodeName);

export async function podsUsing(client: KubeClient, move: Move): Promise<Pod[]> {
  const pods = await listAll<V1Pod>(client, { resource: PODS, namespace: move.claim.namespace });
  return pods
    .filter((pod) => claimsInUse(pod).includes(move.claim.name))
    .filter(({ metadata }) => metadata.name !== nameOf(move, "send"))
    .toSorted((one, other) => Number(hasNode(other)) - Number(hasNode(one)));
}

export async function findUsers(client: KubeClient, move: Move): Promise<Users> {
  const [pods, sets] = await Promise.all([podsUsing(client, move), setsMaking(client, move)]);
  const owners = await Promise.all(pods.map((pod) => workloadOf(client, pod)));
  const others = pods.filter((pod, index) => !owners[index] && hasNode(pod));
  // A StatefulSet would make the claim again, even if the claim's pod is not there just now.
  const makers = sets.map(({ set }) => below(set, move.claim.name));
  return { pods, workloads: merged([...owners.filter((one) => one !== undefined), ...makers]), others };
}

/** The StatefulSets that have a template for a claim of this name. */
export async function setsMaking(
  client: KubeClient,
  { claim }: Move,
): Promise<{ set: Wire<V1StatefulSet>; className?: string }[]> {
  const sets = await listAll<V1StatefulSet>(client, { resource: STATEFUL_SETS, namespace: claim.namespace });
  const stem = /^(.*)-\d+$/.exec(claim.name)?.[1];
  return sets.flatMap((set) => {
    const template = set.spec?.volumeClaimTemplates?.find(
      ({ metadata }) => `${metadata?.name}-${set.metadata.name}` === stem,
    );
    return template ? { set, className: template.spec?.storageClassName } : [];
  });
}

/** Each workload once, with the fewest replicas that it is listed with. */
export function merged(workloads: readonly Workload[]): Workload[] {
  const mostFirst = workloads.toSorted((one, other) => other.replicas - one.replicas);
  return [...new Map(mostFirst.map((one) => [`${one.kind}/${one.name}`, one])).values()];
}

export function controllerOf(object: {
  metadata?: { ownerReferences?: V1OwnerReference[] };
}): V1OwnerReference | undefined {
  return object.metadata?.ownerReferences?.find(({ controller }) => controller);
}

async function workloadOf(client: KubeClient, pod: Pod): Promise<Workload | undefined> {
  const { namespace, name: podName } = pod.metadata;
  const { kind, name, apiVersion } = controllerOf(pod) ?? {};
  if (apiVersion !== "apps/v1" || !name) return undefined;
  if (kind === "ReplicaSet") {
    const owner = controllerOf(((await client.get({ resource: REPLICA_SETS, namespace, name })) as object) ?? {});
    return owner?.kind === "Deployment" ? { kind: "Deployment", name: owner.name, replicas: 0 } : undefined;
  }
  if (kind !== "StatefulSet") return undefined;
  const set = await client.get<V1StatefulSet>({ resource: STATEFUL_SETS, namespace, name });
  return set && below(set, podName);
}

/** A StatefulSet stops its highest pods first, so those below this pod or claim can go on running. */
function below(set: Wire<V1StatefulSet>, member: string): Workload {
  requireClaimsKept(set);
  const replicas = Number(member.split("-").at(-1)) - (set.spec?.ordinals?.start ?? 0);
  return { kind: "StatefulSet", name: set.metadata.name, replicas: Math.max(0, replicas) };
}

function requireClaimsKept({ metadata: { namespace, name }, spec }: Wire<V1StatefulSet>): void {
  if (spec?.persistentVolumeClaimRetentionPolicy?.whenScaled !== "Delete") return;
  throw new Failure("Refused", `StatefulSet ${name} deletes its claims when it is scaled down`, {
    fix: `Change that for the move: kubectl -n ${namespace} patch statefulset ${name} -p '{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Retain"}}}'`,
  });
}

export function describePods(pods: readonly Pod[]): string {
  const names = pods.slice(0, 5).map((pod) => {
    const owner = controllerOf(pod);
    return `pod ${pod.metadata.name}${owner ? ` of ${owner.kind} ${owner.name}` : ""}`;
  });
  return `${names.join(", ")}${pods.length > names.length ? ` and ${pods.length - names.length} more` : ""}`;
}

/** Scales the recorded workloads down, or gives them their replicas back once no other move holds them. */
export async function scaleWorkloads(run: Run, direction: "down" | "up"): Promise<void> {
  for (const { kind, name, replicas: held } of run.move.workloads) {
    const workload = await run.get<V1StatefulSet>(RESOURCES[kind], name);
    const holds = workload && readHolds(workload);
    if (!workload || (direction === "up" && holds?.byPV[run.pvName] === undefined)) continue;
    if (direction === "down") requireClaimsKept(workload);
    const byPV = await liveHolds(run, holds?.byPV ?? {});
    const own = holds && Object.keys(byPV).length > 0 ? holds.replicas : (workload.spec?.replicas ?? 1);
    if (direction === "down") byPV[run.pvName] = held;
    else delete byPV[run.pvName];
    const replicas = Math.min(own, ...Object.values(byPV));
    const text = Object.keys(byPV).length > 0 ? JSON.stringify({ format: FORMAT, replicas: own, byPV }) : null;
    await run.edit(RESOURCES[kind], workload, { annotations: { [KEYS.replicas]: text }, spec: { replicas } });
  }
}

/** A restore, or the rollback of a Deployment, can bring back the annotation of a move that has ended. */
async function liveHolds(run: Run, byPV: Readonly<Record<string, number>>): Promise<Record<string, number>> {
  const live: Record<string, number> = {};
  for (const [pvName, replicas] of Object.entries(byPV)) {
    const pv = await run.pv(pvName);
    if (["stopping", "switching", "undoing"].includes((pv && readMove(pv))?.phase ?? "")) live[pvName] = replicas;
  }
  return live;
}
