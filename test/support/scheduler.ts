// Kubernetes' own scheduler, and Nodes that it will place pods on although no kubelet runs them.
import { spawn } from "node:child_process";
import { dirname, join } from "node:path";
import { addMachine, setNodeStatus } from "./machines.ts";
import { unique } from "./rig.ts";

/** Takes a control plane's `info`, and returns what stops it. */
export function startScheduler({ programs, kubeconfig }) {
  const flags = [`--kubeconfig=${kubeconfig}`, "--leader-elect=false", "--secure-port=0"];
  const child = spawn(join(dirname(programs["kube-controller-manager"]), "kube-scheduler"), flags, { stdio: "ignore" });
  const stop = () => void child.kill("SIGKILL");
  process.once("exit", stop);
  return stop;
}

/** Only this rig's pods go there. */
export async function addWorker(rig, vm) {
  const machine = await addMachine(rig, vm);
  const resources = { cpu: "2", memory: "4Gi", pods: "50" };
  await setNodeStatus(rig, machine.node, { capacity: resources, allocatable: resources });
  const labels = { rig: rig.namespace, "kubernetes.io/hostname": machine.node.metadata.name };
  await rig.patch(machine.node, { metadata: { labels }, spec: { taints: null } });
  return machine;
}

export async function schedulePod(rig, claim, nodeSelector = {}) {
  await rig.when({ kind: "ServiceAccount", metadata: { namespace: rig.tenant, name: "default" } }, () => true);
  const spec = {
    nodeSelector: { rig: rig.namespace, ...nodeSelector },
    containers: [{ name: "app", image: "app" }],
    volumes: [{ name: "data", persistentVolumeClaim: { claimName: claim.metadata.name } }],
  };
  return rig.api.create({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { namespace: rig.tenant, name: unique("pod") },
    spec,
  });
}

export const nodeOf = async (rig, pod, how) => (await rig.when(pod, ({ spec }) => spec.nodeName, how)).spec.nodeName;
export const unschedulable = (rig, pod, pattern) =>
  rig.when(pod, ({ status }) => status.conditions?.some(({ message }) => pattern.test(message ?? "")));
export const labelled = (rig, { node }, key) =>
  rig.when(node, ({ metadata }) => metadata.labels?.[key]).then(({ metadata }) => metadata.labels[key]);
export const termsOf = (pv) => pv.spec.nodeAffinity.required.nodeSelectorTerms.map((term) => term.matchExpressions);
export const WAITING_CLASS = { volumeBindingMode: "WaitForFirstConsumer" };
