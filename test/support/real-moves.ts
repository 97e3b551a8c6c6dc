// A cluster in which real kubelets run workloads and the pods of `stowage move`.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { debianPackages } from "./components.ts";
import { OPEN_KUBELET, KUBELET_PORT, startKubeletTunnel } from "./conformance/kubelet-tunnel.ts";
import { startControlPlane } from "./control-plane.ts";
import { engineBehind } from "./csi-backends.ts";
import { connectSandbox, pluginImages, SERVICE_NETWORK, startWorkloadControllers } from "./kubelet-workloads.ts";
import { IMAGE, startKubelet } from "./kubelet.ts";
import { isWhole, workloadObject } from "./played-moves.ts";
import { deploy, unique } from "./rig.ts";
import { connectBoxes, startSandbox } from "./sandbox.ts";
import { until } from "./wait.ts";

export const REAL_IMAGE = ["--image", "localhost/stowage:move"];

/** Each of one or two sandboxes becomes a node, `node-0` or `node-1`. Resolves with `info`, `api` and `kubelets`. */
export async function startMoveCluster(boxes, cleanUps) {
  debianPackages(["rsync", "socat", "glusterfs-client"]);
  const { sockets, apiServerFlags } = await startKubeletTunnel(boxes[0].folder);
  // The API server looks a node's name up before it passes a request for statistics on, so it gets addresses.
  Object.assign(apiServerFlags, { "kubelet-preferred-address-types": "InternalIP" });
  const { info, api, stop } = await startControlPlane({ serviceNetwork: SERVICE_NETWORK, apiServerFlags });
  cleanUps.push(stop, startWorkloadControllers(info, ["deployment", "replicaset", "statefulset"]));
  if (boxes.length > 1) await connectBoxes(boxes);

  async function startNode(box, index) {
    const [name, socket] = [`node-${index}`, join(box.folder, "kubelet.sock")];
    const options = { name, subnet: `10.244.${index}.0/24`, settings: { ...OPEN_KUBELET, volumeStatsAggPeriod: "2s" } };
    const network = await connectSandbox(box, info, `10.243.0.${index + 1}`);
    const kubelet = await startKubelet(box, info, api, { ...options, network });
    box.start("tunnel", ["socat", `UNIX-LISTEN:${socket},fork`, `TCP:127.0.0.1:${KUBELET_PORT}`]);
    sockets.set(network.nodeAddress, socket);
    if (boxes.length > 1)
      await box.run("ip", "route", "add", `10.244.${1 - index}.0/24`, "via", `192.0.2.${2 - index}`);
    const addImage = await pluginImages(box, ["rsync", "find", "dd", "blockdev"]);
    await addImage("move", { tools: [] });
    // The node lifecycle controller, which would lift the taint that a new Node gets, does not run.
    await api.patch("Node", name, { spec: { taints: null } });
    return kubelet;
  }
  return { info, api, kubelets: await Promise.all(boxes.map(startNode)) };
}

export async function runPlugin(rig, kubelet, variables = {}) {
  await rig.when({ kind: "ServiceAccount", metadata: { namespace: rig.namespace, name: "default" } }, () => true);
  const env = { PROVISIONER_NAME: rig.name, ...variables };
  await kubelet.runPlugin(`${rig.namespace}/${unique("plugin")}`, rig.name.replace("/", "."), env);
}

// A record is acknowledged outside the volume once it is synced. If one were lost, its number would be used again.
const WRITER = `trap exit TERM; touch /data/records; number=$(wc -l < /data/records)
while :; do
  number=$((number + 1)); echo $number >> /data/records; sync /data/records
  echo $number $(stat -f -c %T /data) $(tail -n 2 /data/records | head -n 1) $(cut -d ' ' -f 1 /proc/uptime) >> /acknowledged/log; sleep 0.2
done`;

/** A StatefulSet that writes numbered, synced records. `acknowledged` gives each one's number, file system, forerunner and time. */
export async function startWriter(rig, folder, { pod, ...fields } = {}) {
  const volumeMounts = ["data", "acknowledged"].map((name) => ({ name, mountPath: `/${name}` }));
  const object = workloadObject(rig, "StatefulSet", "db", {
    pod: { nodeSelector: {}, volumes: [{ name: "acknowledged", hostPath: { path: folder } }], ...pod },
    container: { image: IMAGE, command: ["sh", "-ec", WRITER], volumeMounts },
    ...fields,
  });
  const workload = await isWhole(rig, await rig.api.create(object));
  const acknowledged = () =>
    readFileSync(join(folder, "log"), "utf8")
      .trim()
      .split("\n")
      .map((line) => line.split(" "));
  return {
    object,
    workload,
    acknowledged,
    claim: await rig.api.get("PersistentVolumeClaim", `${rig.tenant}/data-db-0`),
    /** Waits for more records, checks that none was ever lost, and resolves with the file system that has them now. */
    async goesOn(expect) {
      const before = await until("a record", () => acknowledged().length);
      await until("more records", () => acknowledged().length > before + 2, { timeout: 120_000 });
      const all = acknowledged().slice(0, -1);
      expect(all.map(([number]) => Number(number))).toEqual(all.map((_, index) => index + 1));
      expect(all.slice(1).map(([, , previous]) => previous)).toEqual(all.slice(0, -1).map(([number]) => number));
      return all.at(-1)[1];
    },
  };
}

/** Ends what a test has started, the last first. */
export const cleanUp = (cleanUps) => async () => {
  for (const step of cleanUps.toReversed()) await step();
};

/** A deployment for the simulated engine, with a second class, `other`. Only the first node is a VM of that engine. */
export async function startEngineCluster(nodeCount, cleanUps, options = {}) {
  const boxes = await Promise.all(Array.from({ length: nodeCount }, () => startSandbox()));
  const engine = await engineBehind(boxes[0]);
  cleanUps.push(engine.stop, ...boxes.map((box) => box.stop));
  const { info, kubelets } = await startMoveCluster(boxes, cleanUps);
  const parameters = { storageDomainName: "data" };
  const storageClass = { parameters, ...options.storageClass };
  const rig = await deploy(info, { backend: "ovirt", sim: engine.server, ...options, storageClass });
  cleanUps.push(rig.close);
  await Promise.all([rig.putClass({ name: "other", parameters }), runPlugin(rig, kubelets[0], engine.nodeVariables)]);
  return { rig, boxes, kubelets };
}
