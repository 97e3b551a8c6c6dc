// Drives a move's two pods through a pass.
import type { CoreV1Event, V1ContainerStatus, V1Pod } from "@kubernetes/client-node";
import { isShared } from "../../access/modes.ts";
import { Failure } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import { excerpt } from "../../base/text.ts";
import { listAll } from "../../cluster/view.ts";
import { PassFailure, PORT, Progress, type Orders } from "../../copy/orders.ts";
import { EVENTS, NETWORK_POLICIES, pathOf, PODS, SECRETS } from "../../kube/resources.ts";
import { targetOf, type Wire } from "../../kube/objects.ts";
import { KEYS } from "../../records/keys.ts";
import { hasEnded, seenAt, type Pod } from "../pods.ts";
import { poll } from "../poll.ts";
import { describeProgress } from "./describe.ts";
import { buildPod, buildPolicy, buildSecret, nameOf, type Role } from "./objects.ts";
import type { Run, Wait } from "./run.ts";
import { podsUsing } from "./workloads.ts";

const LOG_TIMEOUT_MS = 2_000;
const POD_END_MS = 5_000;

export async function createPods(run: Run, roles: readonly Role[]): Promise<void> {
  const { move, view } = run;
  const [source, [pod], receiver] = await Promise.all([
    run.source(),
    podsUsing(view.client, move),
    podOf(run, "receive"),
  ]);
  // Once the workload has stopped, only the receiving pod still shows what its pods tolerate.
  const user = pod ?? (receiver && { ...receiver, spec: receiver.spec && { ...receiver.spec, nodeName: undefined } });
  await run.ensure(SECRETS, buildSecret(move));
  await run.ensure(NETWORK_POLICIES, buildPolicy(move));
  for (const role of roles) await run.ensure(PODS, buildPod(move, role, source.spec?.volumeMode, user));
}

export async function deletePods(run: Run): Promise<void> {
  const { move, view } = run;
  for (const role of ["send", "receive"] as const)
    await view.client.delete({ resource: PODS, namespace: move.claim.namespace, name: nameOf(move, role) });
}

/**
 * Kubernetes finds a pod's volume through its claim. If that has changed by the time that the pod goes, the volume stays
 * attached for up to a minute. A pod on a dead node never goes, so this wait is short.
 */
export async function letPodsGo(run: Run): Promise<void> {
  await deletePods(run);
  await poll({ timeoutMs: POD_END_MS }, async () => !(await podOf(run, "receive")) && !(await podOf(run, "send")));
}

export async function deleteKeys({ view, move }: Run): Promise<void> {
  for (const resource of [SECRETS, NETWORK_POLICIES])
    await view.client.delete({ resource, namespace: move.claim.namespace, name: nameOf(move) });
}

export function podOf(run: Run, role: Role): Promise<Pod | undefined> {
  return run.get<V1Pod>(PODS, nameOf(run.move, role));
}

function statusOf({ status }: Pod, container: string): V1ContainerStatus | undefined {
  const all = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  return all.find(({ name }) => name === container);
}

/** Why a pod can do no more of its work, if that is so. */
function failureOf(pod: Pod | undefined, role: Role): Failure | undefined {
  const broken = (cause: string): Failure =>
    new Failure("Unreachable", `the pod that ${role}s the data ${cause}`, { fix: "Check its node, and its image." });
  if (!pod || pod.metadata.deletionTimestamp) return broken("has been deleted");
  const ended = ["first", "last", "send"]
    .map((container) => statusOf(pod, container)?.state?.terminated)
    .find((state) => state && (state.exitCode !== 0 || role === "send"));
  const told = parseJson(PassFailure, ended?.message);
  if (told) return new Failure(told.code, excerpt(told.message), { fix: excerpt(told.fix) });
  if (!ended && pod.status?.phase !== "Failed") return undefined;
  const { reason = "Error", message = "" } = ended ?? pod.status ?? {};
  return broken(`has ended with ${reason}: ${excerpt(message.slice(-400))}`);
}

/** Whether an earlier run has left a pod that is of no more use. */
export async function hasSpentPod(run: Run): Promise<boolean> {
  const pods = await Promise.all([podOf(run, "send"), podOf(run, "receive")]);
  return pods.some((pod) => pod && (pod.metadata.deletionTimestamp || hasEnded(pod)));
}

/** A workload that has gone to another node waits for the volume that the sending pod holds, so that pod follows it. */
export async function followWorkload(run: Run): Promise<void> {
  if (isShared(run.move.from.accessModes)) return;
  const [sender, pods] = await Promise.all([podOf(run, "send"), podsUsing(run.view.client, run.move)]);
  const nodes = pods.flatMap(({ spec }) => spec?.nodeName ?? []);
  const node = sender?.metadata.deletionTimestamp ? undefined : sender?.spec?.nodeName;
  if (!node || nodes.length === 0 || nodes.includes(node)) return;
  await deletePods(run);
  throw new Failure("Busy", "the workload keeps changing nodes", { fix: "Start again once it has settled." });
}

/** What keeps a pod or a claim of the move waiting, from its latest warning. */
export async function waitFor({ view }: Run, kind: "pod" | "pvc", { metadata }: Wire): Promise<Wait> {
  const { namespace, name, uid } = metadata;
  const query = { fieldSelector: `involvedObject.uid=${uid},type=Warning` };
  const events = await listAll<CoreV1Event>(view.client, { resource: EVENTS, namespace }, query);
  const latest = events.toSorted((one, other) => seenAt(one) - seenAt(other)).at(-1);
  const what = kind === "pod" ? `pod ${name} has not started` : `claim ${name} has no volume`;
  return {
    what: latest ? `${what}: ${excerpt(latest.message ?? "").replace(/\.$/, "")}` : what,
    fix: `For more, run kubectl -n ${namespace} describe ${kind} ${name}`,
  };
}

/** Resolves with the pod once its first container has started. */
export async function started(run: Run, role: Role): Promise<Pod> {
  let pod = await workingPod(run, role);
  await run.until(async () => {
    pod = await workingPod(run, role);
    const { running, terminated } = statusOf(pod, role === "send" ? "send" : "first")?.state ?? {};
    return terminated || (running && pod.status?.podIP) ? undefined : waitFor(run, "pod", pod);
  });
  return pod;
}

async function workingPod(run: Run, role: Role): Promise<Pod> {
  const pod = await podOf(run, role);
  const failure = failureOf(pod, role);
  if (failure || !pod) throw failure;
  return pod;
}

export async function makePass(run: Run, pass: Orders["pass"]): Promise<void> {
  const { mode, target, isTargetWritten } = run.move;
  const [sender, receiver] = await Promise.all([started(run, "send"), started(run, "receive")]);
  const orders: Orders = {
    host: sender.status?.podIP ?? "",
    port: PORT,
    pass,
    mode: mode === "copy" ? "copy" : "compare",
    mustBeEmpty: !target?.madeFor && !isTargetWritten,
  };
  await run.edit(PODS, receiver, { annotations: { [KEYS.move]: JSON.stringify(orders) }, unconditional: true });

  const progress = new ProgressReader(run);
  await run.until(async () => {
    // The receiving pod's failure says more than the broken stream that it leaves the other with.
    const pod = await workingPod(run, "receive");
    if (statusOf(pod, pass)?.state?.terminated) return undefined;
    await workingPod(run, "send");
    const latest = progress.latest(pod, statusOf(pod, "first")?.state?.terminated ? "last" : "first");
    if (orders.mustBeEmpty && latest?.doing === "copying" && !run.move.isTargetWritten)
      await run.record({ isTargetWritten: true });
    if (!["first", "last"].some((name) => statusOf(pod, name)?.state?.running)) return waitFor(run, "pod", pod);
    return { what: `${pass} pass${latest ? `, ${describeProgress(latest)}` : ""}` };
  });
}

/** The log is read beside the wait, since the API server may be slow to reach a kubelet, or unable to. */
class ProgressReader {
  readonly #run: Run;
  #latest?: Progress;
  #nextReadAt = 0;

  constructor(run: Run) {
    this.#run = run;
  }

  latest(pod: Pod, container: string): Progress | undefined {
    if (performance.now() > this.#nextReadAt) {
      this.#nextReadAt = performance.now() + 1_000;
      const path = `${pathOf(targetOf(PODS, pod.metadata))}/log?container=${container}&tailLines=1`;
      void this.#run.view.client
        .get({ resource: { ...PODS, path } }, { timeoutMs: LOG_TIMEOUT_MS })
        .then((line) => (this.#latest = Progress.parse(line)))
        .catch(() => undefined);
    }
    return this.#latest;
  }
}
