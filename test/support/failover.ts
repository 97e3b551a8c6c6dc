// A StatefulSet on two VMs, under Kubernetes' own scheduler and its node, eviction and workload controllers. Only
// kubelet is played by us, since no VM here runs anything.
import { spawn } from "node:child_process";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startControlPlane } from "./control-plane.ts";
import { addMachine, inUse, setNodeStatus } from "./machines.ts";
import { deploy, volumeIdOf } from "./rig.ts";
import { until } from "./wait.ts";

export const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
export const PATIENTLY = { timeout: 150_000, interval: 250 };
export const taintOf = (node) => node.spec.taints?.find(({ key }) => key === OUT_OF_SERVICE);
export const isReady = ({ status }) => status.conditions.some((one) => one.type === "Ready" && one.status === "True");

/** A control plane that notices silent nodes, which would upset the tests that share one. */
export async function startFailoverCluster() {
  const controlPlane = await startControlPlane();
  const { programs, kubeconfig } = controlPlane.info;
  const manager = programs["kube-controller-manager"];
  const flags = [`--kubeconfig=${kubeconfig}`, "--leader-elect=false", "--secure-port=0"];
  const managerFlags = [
    "--controllers=nodelifecycle,taint-eviction-controller,podgc,statefulset",
    // Neither is part of what is measured: how soon silence counts, and the brake for a mostly silent cluster.
    "--node-monitor-grace-period=20s",
    "--unhealthy-zone-threshold=1",
  ];
  const children = [
    spawn(manager, [...flags, ...managerFlags], { stdio: "ignore" }),
    spawn(join(dirname(manager), "kube-scheduler"), flags, { stdio: "ignore" }),
  ];
  const kill = () => children.forEach((child) => child.kill("SIGKILL"));
  process.once("exit", kill);
  return { info: controlPlane.info, stop: () => (kill(), controlPlane.stop()) };
}

/** What the chart's failover.enabled adds. */
export const withNodePatch = (objects) =>
  objects.map((one) =>
    one.kind === "ClusterRole"
      ? { ...one, rules: [...one.rules, { apiGroups: [""], resources: ["nodes"], verbs: ["patch"] }] }
      : one,
  );

/** Sends heartbeats, and runs the pods whose volume is attached. Returns the function that silences it. */
function playKubelet(rig, node) {
  const nodeName = node.metadata.name;
  const report = async () => {
    const now = new Date().toISOString();
    const pods = await rig.api.list("Pod", rig.tenant, `fieldSelector=spec.nodeName=${nodeName}`);
    const claim = pods[0] && (await rig.api.get("PersistentVolumeClaim", `${rig.tenant}/data-db-0`));
    const pv = claim && (await rig.api.get("PersistentVolume", claim.spec.volumeName));
    const resources = { cpu: "2", memory: "4Gi", pods: "10" };
    const { status } = await setNodeStatus(rig, node, {
      conditions: [{ type: "Ready", status: "True", lastHeartbeatTime: now }],
      capacity: resources,
      allocatable: resources,
      ...(pv ? inUse(pv) : { volumesInUse: null }),
    });
    for (const pod of pods.filter((one) => one.status.phase !== "Running" && status.volumesAttached?.length)) {
      const container = {
        name: "db",
        image: "db",
        imageID: "db",
        ready: true,
        restartCount: 0,
        state: { running: {} },
      };
      const running = {
        phase: "Running",
        conditions: [{ type: "Ready", status: "True" }],
        containerStatuses: [container],
      };
      await rig.patch({ kind: "Pod", ...pod }, { status: running }, "/status");
    }
  };
  const stopped = new AbortController();
  const loop = (async () => {
    for (; !stopped.signal.aborted; await sleep(1_000)) await report().catch(() => undefined);
  })();
  return () => (stopped.abort(), loop);
}

/** Resolves once the pod runs. `options` are those of `deploy`. */
export async function stageStatefulSet(cluster, { failover = true, ...options }) {
  const rig = await deploy(cluster, {
    ...options,
    ...(failover && { env: { FAILOVER: "true" }, rbac: withNodePatch }),
  });
  const labels = { owner: rig.tenant };
  const machines = [await addMachine(rig), await addMachine(rig)];
  for (const machine of machines) {
    await rig.patch(machine.node, { metadata: { labels } });
    machine.startKubelet = () => void (machine.silence = playKubelet(rig, machine.node));
    machine.startKubelet();
  }
  const claimSpec = {
    accessModes: ["ReadWriteOnce"],
    storageClassName: rig.className,
    resources: { requests: { storage: "1Gi" } },
  };
  await rig.api.request("POST", `/apis/apps/v1/namespaces/${rig.tenant}/statefulsets`, {
    metadata: { name: "db" },
    spec: {
      selector: { matchLabels: labels },
      template: {
        metadata: { labels },
        spec: {
          nodeSelector: labels,
          containers: [{ name: "db", image: "db", volumeMounts: [{ name: "data", mountPath: "/data" }] }],
        },
      },
      volumeClaimTemplates: [{ metadata: { name: "data" }, spec: claimSpec }],
    },
  });
  const named = (kind, name) => ({ kind, metadata: { namespace: rig.tenant, name } });
  const pod = await rig.when(named("Pod", "db-0"), ({ status }) => status.phase === "Running", PATIENTLY);
  const claim = await rig.reread(named("PersistentVolumeClaim", "data-db-0"));
  const pv = await rig.bound(claim);
  const [old, other] = machines[0].node.metadata.name === pod.spec.nodeName ? machines : machines.toReversed();
  const isOnOther = ({ spec, status }) => spec.nodeName === other.node.metadata.name && status.attached;
  return {
    rig,
    pod,
    claim,
    old,
    other,
    holders: async () => (await rig.sim.volumes()).find(({ id }) => id === volumeIdOf(pv)).holders,
    attachedToOther: (how = PATIENTLY) =>
      until("the volume on the other node", async () => (await rig.api.list("VolumeAttachment")).some(isOnOther), how),
    async close() {
      await Promise.all(machines.map(({ silence }) => silence()));
      await rig.close();
    },
  };
}

/** A node is cut off, then its VM goes off, and then it comes back. */
export async function expectFailover(cluster, options, { expect, onTestFinished }) {
  const { rig, pod, claim, old, other, holders, attachedToOther, close } = await stageStatefulSet(cluster, options);
  onTestFinished(close);
  const { name } = old.node.metadata;
  const asInEvents = { metadata: { uid: name } };

  await old.silence();
  for (const subject of [asInEvents, claim])
    await rig.event(subject, "FailoverBlocked", /may still be writing/, PATIENTLY);
  expect(taintOf(await rig.reread(old.node))).toBeUndefined();
  expect(await holders()).toEqual([old.vm.id]);

  await rig.descriptor.powerOff(rig.sim, old.vm);
  const tainted = await rig.when(old.node, taintOf, PATIENTLY);
  expect(tainted.spec.taints.map(({ key }) => key)).toContain("node.kubernetes.io/unreachable");
  for (const subject of [asInEvents, claim])
    await rig.event(subject, "FailoverStarted", new RegExp(`${name} is not Ready and its VM`));
  await attachedToOther();
  expect(await holders()).toEqual([other.vm.id]);
  const moved = await rig.when(
    pod,
    (one) => one.metadata.uid !== pod.metadata.uid && one.status.phase === "Running",
    PATIENTLY,
  );
  expect(moved.spec.nodeName).toBe(other.node.metadata.name);
  expect(taintOf(await rig.reread(old.node))).toBeDefined();

  await rig.descriptor.powerOn(rig.sim, old.vm);
  old.startKubelet();
  await rig.when(old.node, (node) => !taintOf(node), PATIENTLY);
  await rig.event(asInEvents, "FailoverEnded");
  expect(await holders()).toEqual([other.vm.id]);
}
