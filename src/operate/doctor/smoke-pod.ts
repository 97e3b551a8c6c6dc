// The smoke test's last step: a pod that writes a file on the claim and reads it back.
import type { V1Node, V1Pod, V1TopologySelectorTerm } from "@kubernetes/client-node";
import { sleep } from "../../base/async.ts";
import { hasPlugin, missingPlugin, nodesWithKubelet } from "../../cluster/node-plugins.ts";
import { keyOf, targetOf, type Wire } from "../../kube/objects.ts";
import { NODES, PODS } from "../../kube/resources.ts";
import { pvNameFor, type Claim } from "../../records/claim.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { listAll, type ClusterView } from "../../cluster/view.ts";
import { imageOf, ownPods } from "../own-pods.ts";
import { mountProblem, podWarnings, type Pod } from "../pods.ts";
import {
  failed,
  isFailure,
  ok,
  problem,
  recorded,
  secondsSince,
  unchecked,
  type Verdict,
} from "../../cluster/findings.ts";

const POLL_MS = 500;
/** Any user but root, so that the test shows the volume's permissions too. */
const USER = 65532;

export interface PodTest {
  nodeName: string;
  image?: string;
  timeoutMs: number;
  interrupt: AbortSignal;
}

/** A node that could run a pod with a volume of that class, or else why there is none. */
export async function chooseNode(
  view: ClusterView,
  { config, topologies }: StorageClass,
  lackingVm: ReadonlySet<string>,
): Promise<string | Verdict> {
  if (nodesWithKubelet(view).length === 0) return unchecked("no node has a kubelet to run a pod", "Add a node.");
  const access = isFailure(config) ? undefined : config.backendType.access;
  const needsPlugin = access?.needsNodePlugin;
  const noPlugin = needsPlugin && missingPlugin(view);
  if (noPlugin) return failed(noPlugin);
  const isFit = (raw: Wire<V1Node>): boolean => {
    const node = view.nodes.get(raw.metadata.name);
    if (!node?.ready || !node.hasKubelet || raw.spec?.unschedulable) return false;
    if (needsPlugin && !hasPlugin(view, node)) return false;
    if (access?.isHotPlugged && lackingVm.has(node.name)) return false;
    return !node.taints.some(({ effect }) => effect === "NoExecute") && isWithin(topologies, raw.metadata.labels);
  };
  const fit = (await listAll<V1Node>(view.client, { resource: NODES })).filter(isFit);
  const chosen = fit.find(({ spec }) => !spec?.taints?.length) ?? fit[0];
  return (
    chosen?.metadata.name ??
    problem(
      "no Ready node can use a volume of this class",
      "Fix the problems that doctor lists under Nodes and Node plugin.",
    )
  );
}

function isWithin(terms: readonly V1TopologySelectorTerm[] | undefined, labels: Record<string, string> = {}): boolean {
  const matches = ({ matchLabelExpressions = [] }: V1TopologySelectorTerm): boolean =>
    matchLabelExpressions.every(({ key, values }) => values.includes(labels[key] ?? ""));
  return !terms?.length || terms.some(matches);
}

export async function writeInPod(view: ClusterView, claim: Claim, test: PodTest): Promise<Verdict> {
  // Stowage's own image is the one that this cluster is known to be able to pull.
  const [own] = [...((await ownPods(view, "controller")) ?? []), ...((await ownPods(view, "node")) ?? [])];
  const image = test.image ?? (own && imageOf(own));
  if (!image)
    return unchecked("Stowage runs in no pod whose image the test could use", "Name one that has sh, with --image.");
  const target = targetOf(PODS, claim);
  const pod = await view.client.create<V1Pod>(target, buildPod(claim, test.nodeName, image, own));
  try {
    return await awaitEnd(view, pod, claim, test);
  } finally {
    await view.client.delete(target, { uid: pod.metadata.uid });
  }
}

/** It passes the restricted Pod Security Standard. */
function buildPod({ namespace, name }: Claim, nodeName: string, image: string, own: Pod | undefined): V1Pod {
  const container = {
    name: "write",
    image,
    imagePullPolicy: "IfNotPresent",
    command: ["sh", "-ec", 'echo stowage > /data/smoke; read -r word < /data/smoke; test "$word" = stowage'],
    terminationMessagePolicy: "FallbackToLogsOnError",
    resources: { requests: { cpu: "10m", memory: "16Mi" }, limits: { cpu: "200m", memory: "64Mi" } },
    securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] } },
    volumeMounts: [{ name: "data", mountPath: "/data" }],
  };
  const spec = {
    nodeName,
    restartPolicy: "Never",
    terminationGracePeriodSeconds: 1,
    automountServiceAccountToken: false,
    imagePullSecrets: own?.spec?.imagePullSecrets,
    securityContext: { runAsNonRoot: true, runAsUser: USER, fsGroup: USER, seccompProfile: { type: "RuntimeDefault" } },
    containers: [container],
    volumes: [{ name: "data", persistentVolumeClaim: { claimName: name } }],
  };
  return { metadata: { namespace, name }, spec };
}

async function awaitEnd(view: ClusterView, started: Pod, claim: Claim, test: PodTest): Promise<Verdict> {
  const key = keyOf(started.metadata);
  view.caller.progress(`Waiting for pod ${key} to write a file`);
  const began = performance.now();
  let obstacle: Verdict | undefined;
  for (; performance.now() - began < test.timeoutMs && !test.interrupt.aborted; await sleep(POLL_MS)) {
    const pod = await view.client.get<V1Pod>(targetOf(PODS, started.metadata));
    if (!pod) break;
    const { phase, containerStatuses, message } = pod.status ?? {};
    if (phase === "Succeeded") return ok(`a pod on node ${test.nodeName} wrote a file after ${secondsSince(began)}`);
    if (phase === "Failed") {
      const cause = containerStatuses?.[0]?.state?.terminated?.message ?? message ?? "it gave no reason";
      return problem(`pod ${key} failed: ${cause}`, "Check the volume's permissions, and that the image has sh.");
    }
    // Kubelet tries again, so a warning is reported only if the pod has not run by the time-out.
    const warnings = (await podWarnings(view, claim.namespace)).get(pod.metadata.uid);
    const pv = await view.pvs.fetch({ name: pvNameFor(claim) }, {});
    const latest = warnings?.findLast(({ type }) => type === "Warning");
    obstacle =
      (pv && mountProblem(view, pod, pv, warnings)) ?? (latest && recorded(`${latest.reason}: ${latest.message}`));
  }
  return problem(
    `pod ${key} had not written its file after ${secondsSince(began)}${obstacle ? `: ${obstacle.detail}` : ""}`,
    obstacle?.fix ?? "Fix the problems that the other checks found, or allow longer with --timeout.",
  );
}
