// The smoke test's pods. Each runs a script on a claim, and then keeps the volume mounted until it is stopped.
import { randomBytes } from "node:crypto";
import type { V1Container, V1Pod } from "@kubernetes/client-node";
import { ok, problem, recorded, secondsSince, unchecked, type Verdict } from "../../../cluster/findings.ts";
import { keyOf, targetOf } from "../../../kube/objects.ts";
import { PODS, type Target } from "../../../kube/resources.ts";
import { pvNameFor, type Claim } from "../../../records/claim.ts";
import { imageOf, ownPods } from "../../own-pods.ts";
import { mountProblem, podWarnings, type Pod } from "../../pods.ts";
import { poll } from "../../poll.ts";
import { ALLOW_LONGER, deleteAndWait, type Run } from "./run.ts";

/** Any user but root, so that the test shows the volume's permissions too. */
const USER = 65532;

export const SCRIPTS = {
  write: (word: string): string => `echo ${word} > /data/smoke`,
  /** A copy of a volume in use has to hold what was synced, and may lack the rest. */
  sync: "sync /data/smoke /data",
  expect: (word: string): string =>
    `read -r word < /data/smoke; test "$word" = ${word} || { echo "the volume holds '$word', not '${word}'"; exit 1; }`,
  expectSize: (bytes: number): string =>
    `size=$(($(stat -f -c '%b * %S' /data))); test $size -gt ${bytes} || { echo "the file system has only $size bytes"; exit 1; }`,
};

export interface Workload {
  /** `ok` once its script has succeeded. */
  verdict: Verdict;
  stop(): Promise<Verdict | undefined>;
}

export interface Job {
  name: string;
  claim: Claim;
  nodeName: string;
  scripts: readonly string[];
  /** What the scripts show, such as "wrote a file". */
  did: string;
}

export async function startPod(run: Run, job: Job): Promise<Workload> {
  const { view } = run;
  // Stowage's own image is the one that this cluster is known to be able to pull.
  const [own] = [...((await ownPods(view, "controller")) ?? []), ...((await ownPods(view, "node")) ?? [])];
  const image = run.image ?? (own && imageOf(own));
  if (!image) {
    const fix = "Name one that has sh, with --image.";
    return {
      verdict: unchecked("Stowage runs in no pod whose image the test could use", fix),
      stop: async () => undefined,
    };
  }
  const target = { resource: PODS, namespace: view.namespace, name: `${run.name}-${job.name}` };
  const pod = await view.client.create<V1Pod>(target, buildPod(target, job, image, own));
  const stop = (): Promise<Verdict | undefined> => deleteAndWait(run, target);
  run.cleanUps.push(stop);
  return { verdict: await awaitScript(run, pod, job), stop };
}

/** It passes the restricted Pod Security Standard. The script is an init container, whose end shows in the status. */
function buildPod({ namespace, name }: Target, job: Job, image: string, own: Pod | undefined): V1Pod {
  const container = (role: string, script: string): V1Container => ({
    name: role,
    image,
    imagePullPolicy: "IfNotPresent",
    command: ["sh", "-ec", script],
    terminationMessagePolicy: "FallbackToLogsOnError",
    resources: { requests: { cpu: "10m", memory: "16Mi" }, limits: { cpu: "200m", memory: "64Mi" } },
    securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] } },
    volumeMounts: [{ name: "data", mountPath: "/data" }],
  });
  const spec = {
    nodeName: job.nodeName,
    restartPolicy: "Never",
    terminationGracePeriodSeconds: 1,
    automountServiceAccountToken: false,
    imagePullSecrets: own?.spec?.imagePullSecrets,
    securityContext: { runAsNonRoot: true, runAsUser: USER, fsGroup: USER, seccompProfile: { type: "RuntimeDefault" } },
    initContainers: [container("script", job.scripts.join("\n"))],
    containers: [container("hold", "trap exit TERM; sleep 3600 & wait")],
    volumes: [{ name: "data", persistentVolumeClaim: { claimName: job.claim.name } }],
  };
  return { metadata: { namespace, name }, spec };
}

async function awaitScript(run: Run, started: Pod, { claim, nodeName, did }: Job): Promise<Verdict> {
  const { view } = run;
  const key = keyOf(started.metadata);
  view.caller.progress(`Waiting for pod ${key}`);
  const began = performance.now();
  let pod = started;
  const verdict = await poll(run, async () => {
    pod = (await view.client.get<V1Pod>(targetOf(PODS, started.metadata))) ?? pod;
    const { phase, initContainerStatuses, message } = pod.status ?? {};
    const ended = initContainerStatuses?.[0]?.state?.terminated;
    if (ended?.exitCode === 0) return ok(`a pod on node ${nodeName} ${did} after ${secondsSince(began)}`);
    if (!ended && phase !== "Failed") return undefined;
    const cause = (ended?.message ?? message ?? "it gave no reason").trim();
    const fix =
      "If the data is wrong, do not rely on this operation, and report it as a bug. Otherwise check the volume's permissions, and that the image has sh, and for --full also sync, stat and sleep.";
    return problem(`pod ${key} failed: ${cause}`, fix);
  });
  if (verdict) return verdict;
  // Kubelet tries again, so a warning is reported only if the pod has not run by the time-out.
  const warnings = (await podWarnings(view, claim.namespace)).get(pod.metadata.uid);
  const pv = await view.pvs.fetch({ name: pvNameFor(claim) }, {});
  const latest = warnings?.findLast(({ type }) => type === "Warning");
  const obstacle =
    (pv && mountProblem(view, pod, pv, warnings)) ?? (latest && recorded(`${latest.reason}: ${latest.message}`));
  const cause = obstacle ? `: ${obstacle.detail}` : "";
  return problem(`pod ${key} had not run after ${secondsSince(began)}${cause}`, obstacle?.fix ?? ALLOW_LONGER);
}

/** No two writes have the same word, so stale data cannot pass for new. */
export function newWord(): string {
  return randomBytes(4).toString("hex");
}
