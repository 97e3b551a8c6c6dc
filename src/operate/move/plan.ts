// What a move would stop and copy, and what stands in its way. It changes nothing.
import * as z from "zod/mini";
import { isShared } from "../../access/modes.ts";
import { checkModes } from "../../backends/backend-type.ts";
import { Failure } from "../../base/failure.ts";
import { formatQuantity, parseQuantity } from "../../base/quantity.ts";
import { backendRefOf } from "../../cluster/endpoints.ts";
import {
  count,
  failed,
  isFailure,
  note,
  ok,
  outcomeOf,
  problem,
  unchecked,
  type Finding,
  type Verdict,
} from "../../cluster/findings.ts";
import { asCallers, listAll, type ClusterView } from "../../cluster/view.ts";
import { keyOf } from "../../kube/objects.ts";
import {
  CLAIMS,
  NETWORK_POLICIES,
  NODES,
  pathOf,
  PODS,
  SECRETS,
  SNAPSHOTS,
  type Resource,
} from "../../kube/resources.ts";
import type { Move } from "../../records/move.ts";
import { roughly } from "./describe.ts";
import { checkReplaceable } from "./handover.ts";
import { buildClaim, buildPod, buildPolicy, buildSecret } from "./objects.ts";
import { isForOnePod } from "./phases.ts";
import type { RawClaim, RawPV } from "./run.ts";
import { controllerOf, describePods, findUsers, setsMaking, type Users } from "./workloads.ts";

const MANAGERS: readonly (readonly [RegExp, string])[] = [
  [/^argocd\.argoproj\.io\//, "Argo CD"],
  [/\.toolkit\.fluxcd\.io\//, "Flux"],
  [/^meta\.helm\.sh\//, "Helm"],
  [/^kubectl\.kubernetes\.io\/last-applied-configuration$/, "kubectl apply"],
];

const Summary = z.object({
  pods: z.array(
    z.object({
      volume: z.optional(
        z.array(
          z.object({
            usedBytes: z.optional(z.number()),
            pvcRef: z.optional(z.object({ namespace: z.string(), name: z.string() })),
          }),
        ),
      ),
    }),
  ),
});

interface Subject {
  view: ClusterView;
  move: Move;
  claim: RawClaim;
  pv: RawPV;
}

export async function planMove(subject: Subject): Promise<Finding[]> {
  const { view, move, claim, pv } = subject;
  const users = await findUsers(view.client, move);
  const obstacle = checkReplaceable(claim, pv);
  const isCopy = move.mode === "copy";
  const checks: Record<string, Verdict[] | Promise<Verdict[]>> = {
    claim: obstacle ? [failed(obstacle)] : [],
    data: judgeData(subject, users),
    stops: judgeStops(users),
    modes: isCopy ? judgeModes(subject, users) : [],
    room: isCopy ? judgeRoom(subject) : [],
    admission: move.mode === "discard" ? [] : rehearse(subject, users),
    snapshots: judgeSnapshots(subject),
    template: isCopy ? judgeTemplates(subject) : [],
    manager: isCopy ? judgeManagers(subject) : [],
  };
  const findings = Object.entries(checks).map(async ([code, verdicts]) =>
    (await verdicts).map((verdict) => ({ subject: code, code, ...verdict })),
  );
  return (await Promise.all(findings)).flat();
}

async function judgeData({ view, move, pv }: Subject, { pods }: Users): Promise<Verdict[]> {
  const { from, to, mode, target } = move;
  if (mode === "compare") return [ok(`the claim goes back to PV ${target?.name}, if that still holds the same data`)];
  if (mode === "discard")
    return [note(`the claim goes back to PV ${target?.name}, which lacks all that was written since the move`)];
  const [capacity, size] = [pv.spec?.capacity?.storage, to.size].map((text) => parseQuantity(text ?? "") ?? 0) as [
    number,
    number,
  ];
  const isRaw = pv.spec?.volumeMode === "Block";
  const used = isRaw ? capacity : await usedBytes(view, move, pods[0]?.spec?.nodeName);
  // A volume that is a folder of a larger file system reports that file system's use.
  const bytes = used !== undefined && used <= capacity ? used : undefined;
  if (bytes !== undefined && bytes > size)
    return [
      problem(
        `${roughly(bytes)} do not fit into ${to.size}`,
        `Use a larger --size${isRaw ? "; a raw volume cannot shrink" : ""}.`,
      ),
    ];
  const amount = bytes === undefined ? `up to ${formatQuantity(capacity)}` : roughly(bytes);
  const what = `${amount} will be copied from class ${from.className || "(none)"} to a volume of ${to.size} in class ${to.className}`;
  const attributes = pv.spec?.volumeAttributesClassName;
  return [
    ok(what),
    ...(isForOnePod(move)
      ? [note("the claim is ReadWriteOncePod, so all of it is copied while the workload is stopped")]
      : []),
    ...(attributes
      ? [note(`VolumeAttributesClass ${attributes} stays behind`, "Give the claim one after the move.")]
      : []),
  ];
}

/** Only kubelet knows, and only while a pod has the volume. */
async function usedBytes(
  { client }: ClusterView,
  { claim }: Move,
  node: string | undefined,
): Promise<number | undefined> {
  if (!node) return undefined;
  const resource = { ...NODES, path: `${pathOf({ resource: NODES, name: node })}/proxy/stats/summary` };
  const summary = Summary.safeParse(await outcomeOf(client.get({ resource }, { timeoutMs: 3_000 })));
  const volumes = summary.data?.pods.flatMap(({ volume = [] }) => volume);
  return volumes?.find(({ pvcRef }) => pvcRef && keyOf(pvcRef) === keyOf(claim))?.usedBytes;
}

function judgeStops({ workloads, others, pods }: Users): Verdict[] {
  if (pods.length + workloads.length === 0) return [ok("no pod uses the claim")];
  return [
    ...workloads.map(({ kind, name, replicas }) =>
      ok(`${kind} ${name} will be scaled to ${replicas} for the last pass, and then back`),
    ),
    ...(others.length > 0
      ? [note(`you will have to stop ${describePods(others)}`, "The move says when, and waits.")]
      : []),
  ];
}

function judgeModes({ view, move: { to }, pv }: Subject, { pods }: Users): Verdict[] {
  const { config, provisioner } = view.classes.get(to.className) ?? {};
  const isServed = config && !isFailure(config) && provisioner === view.names.provisioner;
  const refusal = isServed && checkModes(config.backendType, pv.spec?.volumeMode ?? "Filesystem", to.accessModes);
  if (refusal) return [problem(refusal.message, "Choose another class, or another mode with --access-mode.")];
  if (to.accessModes.every((mode) => mode === "ReadOnlyMany"))
    return [problem("a ReadOnlyMany volume cannot be written to", "Choose a mode for writing, with --access-mode.")];
  const nodes = new Set(pods.flatMap(({ spec }) => spec?.nodeName ?? []));
  const isTooNarrow = to.accessModes.includes("ReadWriteOncePod")
    ? pods.length > 1
    : nodes.size > 1 && !isShared(to.accessModes);
  if (!isTooNarrow) return [];
  const use = `${count(pods.length, "pod")} on ${count(nodes.size, "node")} use the claim`;
  return [
    problem(
      `${use}, which ${to.accessModes.join(" and ")} does not allow`,
      "Scale the workload down first, or choose a class of shared volumes.",
    ),
  ];
}

async function judgeRoom({ view, move: { to } }: Subject): Promise<Verdict[]> {
  const { config, provisioner } = view.classes.get(to.className) ?? {};
  const later = "If it has none, the move says so before it stops anything.";
  if (!config || provisioner !== view.names.provisioner)
    return [unchecked(`only ${provisioner} knows whether it has room`, later)];
  if (isFailure(config)) return [failed(config)];
  const call = { ...view.call, nodes: () => [...view.nodes.values()] };
  const each = view
    .serversOf(config)
    .map(async (server) => (await view.open(backendRefOf(server))).freeBytes(config.settings, call));
  const free = await outcomeOf(Promise.all(each).then((all) => Math.max(...all)));
  if (isFailure(free)) return [unchecked(free.message, later)];
  if (free >= (parseQuantity(to.size) ?? 0)) return [ok(`class ${to.className} has room`)];
  // A thin volume, or a back end that grows its pool, may be made all the same.
  return [
    note(
      `class ${to.className} has only ${roughly(free)} free`,
      "Free some room first, or the new volume may not be made.",
    ),
  ];
}

/** The API server's own dry run answers for quotas, Pod Security and every other admission rule. */
async function rehearse({ view, move, pv }: Subject, { pods: [user] }: Users): Promise<Verdict[]> {
  const { namespace } = move.claim;
  const { volumeMode } = pv.spec ?? {};
  const objects: [Resource, object][] = [
    [CLAIMS, buildClaim(move, volumeMode)],
    [SECRETS, buildSecret(move)],
    [NETWORK_POLICIES, buildPolicy(move)],
    [PODS, buildPod(move, "receive", volumeMode, user)],
  ];
  const outcomes = await Promise.all(
    objects.map(([resource, object]) => outcomeOf(view.client.rehearseCreate({ resource, namespace }, object))),
  );
  return outcomes
    .filter((one) => one instanceof Failure)
    .map((failure) => {
      if (!failure.message.includes("violates PodSecurity")) return failed(asCallers(failure));
      return problem(
        `namespace ${namespace} allows no pod that runs as root, and only root can keep the files' owners`,
        `Allow the baseline level until the move is done: kubectl label --overwrite namespace ${namespace} pod-security.kubernetes.io/enforce=baseline`,
      );
    });
}

async function judgeSnapshots({ view, move: { claim }, pv }: Subject): Promise<Verdict[]> {
  type Snapshot = { spec: { source: { persistentVolumeClaimName?: string } } };
  const all = await outcomeOf(listAll<Snapshot>(view.client, { resource: SNAPSHOTS, namespace: claim.namespace }));
  if (isFailure(all)) return all.code === "Permission" ? [unchecked(all.message, asCallers(all).fix)] : [];
  const names = all
    .filter(({ spec }) => spec.source.persistentVolumeClaimName === claim.name)
    .map(({ metadata }) => metadata.name);
  if (names.length === 0) return [];
  const fix = `Some back ends keep the volume of PV ${pv.metadata.name} until its snapshots are deleted.`;
  return [
    note(
      `the old storage keeps ${count(names.length, "snapshot")} of this claim: ${names.slice(0, 5).join(", ")}`,
      fix,
    ),
  ];
}

async function judgeTemplates({ view, move }: Subject): Promise<Verdict[]> {
  const { claim, to } = move;
  return (await setsMaking(view.client, move)).flatMap(
    ({
      set: {
        metadata: { name },
      },
      className,
    }) => {
      if (className === to.className) return [];
      return note(
        `the template of StatefulSet ${name} does not name class ${to.className}, so new replicas will not use it`,
        `A template cannot be edited. After the move, run kubectl -n ${claim.namespace} delete statefulset ${name} --cascade=orphan, and create it again with the new class.`,
      );
    },
  );
}

function judgeManagers({ move: { to }, claim }: Subject): Verdict[] {
  const keys = Object.keys({ ...claim.metadata.labels, ...claim.metadata.annotations });
  const owner = controllerOf(claim);
  const manager =
    MANAGERS.find(([pattern]) => keys.some((key) => pattern.test(key)))?.[1] ??
    (owner?.kind !== "StatefulSet" && owner && `${owner.kind} ${owner.name}`);
  if (!manager) return [];
  return [
    note(
      `${manager} manages the claim, and still has its old class`,
      `Pause any automatic sync, and after the move set storageClassName to ${to.className} in the claim's source.`,
    ),
  ];
}
