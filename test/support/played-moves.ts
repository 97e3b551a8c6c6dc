// Moves on a real control plane, with its scheduler and workload controllers. Kubelet is played, so no data is copied.
import { randomUUID } from "node:crypto";
import { startWorkloadControllers } from "./kubelet-workloads.ts";
import { keyOf, unique } from "./rig.ts";
import { useOwnControlPlane } from "./scenario.ts";
import { addWorker } from "./scheduler.ts";
import { report } from "./tools.ts";
import { sleep, until } from "./wait.ts";

export const IMAGE = ["--image", "stowage"];
export const PATIENTLY = { timeout: 120_000 };

export const useWorkloadCluster = () =>
  useOwnControlPlane(async (info) =>
    startWorkloadControllers(info, ["deployment", "replicaset", "statefulset", "resourcequota"]),
  );

const claimOf = ({ spec }) => spec.volumes.find((one) => one.persistentVolumeClaim).persistentVolumeClaim.claimName;
const ordersOf = ({ metadata }) => JSON.parse(metadata.annotations?.["stowage.internal/move"] ?? "{}");
const status = (name, state) => ({
  name,
  state,
  image: "image",
  imageID: "",
  ready: "running" in state,
  restartCount: 0,
});

/** A rig with a node and a second class, `rig.newClass`. `rig.failPass` holds termination messages, by pass. */
export async function stageMoves({ stage, onTestFinished }, options = {}) {
  const rig = await stage({ backend: "heketi-file", ...options });
  Object.assign(rig, { newClass: unique("new"), failPass: {}, misdeeds: [] });
  await Promise.all([addWorker(rig, { id: randomUUID() }), rig.putClass({ name: rig.newClass })]);
  await rig.when({ kind: "ServiceAccount", metadata: { namespace: rig.tenant, name: "default" } }, () => true);
  let isPlaying = true;
  const close = rig.close;
  rig.close = () => ((isPlaying = false), close());
  onTestFinished(({ expect }) => expect(rig.misdeeds).toEqual([]));
  void (async () => {
    for (; isPlaying; await sleep(150)) {
      const pods = (await rig.api.list("Pod", rig.tenant).catch(() => [])).filter(({ spec }) => spec.nodeName);
      await Promise.allSettled(pods.map((pod) => playPod(rig, pod, pods)));
    }
  })();
  return rig;
}

async function playPod(rig, pod, pods) {
  const { name, uid, deletionTimestamp } = pod.metadata;
  if (deletionTimestamp) return rig.api.delete("Pod", keyOf(pod), { gracePeriodSeconds: 0, preconditions: { uid } });
  const set = (fields) => rig.api.patch("Pod", keyOf(pod), { metadata: { uid }, status: fields }, "/status");
  if (!pod.status.podIP) {
    const claim = await rig.api.get("PersistentVolumeClaim", `${rig.tenant}/${claimOf(pod)}`);
    if (claim?.status.phase !== "Bound" || claim.metadata.deletionTimestamp) return;
    const running = (containers) => containers?.map((one) => status(one.name, { running: {} }));
    const { initContainers, containers } = pod.spec;
    const statuses = initContainers
      ? { initContainerStatuses: running(initContainers) }
      : { containerStatuses: running(containers) };
    return set({ phase: "Running", podIP: "192.0.2.1", conditions: [{ type: "Ready", status: "True" }], ...statuses });
  }
  const { pass } = ordersOf(pod);
  if (!pass || pod.status.phase !== "Running") return;
  const end = (container) =>
    status(container, {
      terminated: { exitCode: rig.failPass[container] ? 1 : 0, message: JSON.stringify(rig.failPass[container]) },
    });
  const phase = (container, otherwise) => (rig.failPass[container] ? "Failed" : otherwise);
  if (pod.status.initContainerStatuses[0].state.running) {
    const containerStatuses = rig.failPass.first ? undefined : [status("last", { running: {} })];
    return set({ phase: phase("first", "Running"), initContainerStatuses: [end("first")], containerStatuses });
  }
  if (pass !== "last") return;
  const sender = pods.find(({ metadata }) => metadata.name === name.replace(/receive$/, "send"));
  const writer = pods.find((other) => other !== sender && claimOf(other) === claimOf(sender));
  if (writer) rig.misdeeds.push(`pod ${writer.metadata.name} had the claim during the last pass`);
  return set({ phase: phase("last", "Succeeded"), containerStatuses: [end("last")] });
}

/** `pod` has further fields for the pods' spec, and `container` for their container. */
export function workloadObject(rig, kind, name, { claimName, template, pod, container, ...spec }) {
  const labels = { app: name };
  const volumes = [
    ...(claimName ? [{ name: "data", persistentVolumeClaim: { claimName } }] : []),
    ...(pod?.volumes ?? []),
  ];
  const containers = [
    { name: "app", image: "app", volumeMounts: [{ name: "data", mountPath: "/data" }], ...container },
  ];
  const claimSpec = {
    accessModes: ["ReadWriteOnce"],
    storageClassName: rig.className,
    resources: { requests: { storage: "2Gi" } },
    ...template,
  };
  return {
    apiVersion: "apps/v1",
    kind,
    metadata: { namespace: rig.tenant, name },
    spec: {
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { nodeSelector: { rig: rig.namespace }, containers, ...pod, volumes } },
      ...(!claimName && { volumeClaimTemplates: [{ metadata: { name: "data" }, spec: claimSpec }] }),
      ...spec,
    },
  };
}

export const isWhole = (rig, workload, replicas = 1) =>
  rig.when(
    workload,
    ({ spec, status: seen, metadata }) =>
      spec.replicas === replicas && seen.readyReplicas === replicas && seen.observedGeneration === metadata.generation,
    PATIENTLY,
  );

/** A running StatefulSet, with the claim and the PV of its first pod. */
export async function statefulSet(rig, fields = {}) {
  const name = unique("db");
  const workload = await rig.api.create(workloadObject(rig, "StatefulSet", name, fields));
  await isWhole(rig, workload, fields.replicas);
  const claim = await rig.api.get("PersistentVolumeClaim", `${rig.tenant}/data-${name}-0`);
  return { workload, claim, pv: await rig.bound(claim), key: keyOf(claim) };
}

/** Runs `stowage move`. `codes` are those of its results. */
export async function move(rig, ...args) {
  const outcome = await report(rig, ["move", ...args]);
  const results = outcome.entries.filter(({ subject }) => subject === "result");
  return { ...outcome, result: results[0], codes: results.map(({ code }) => code) };
}

export function noLeftovers(rig) {
  const kinds = ["Pod", "PersistentVolumeClaim", "Secret", "NetworkPolicy"];
  const list = (kind) => rig.api.list(kind, rig.tenant, "labelSelector=stowage.internal/move");
  return until("the moves' objects to go", async () => (await Promise.all(kinds.map(list))).flat().length === 0);
}
