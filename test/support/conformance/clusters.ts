// The clusters that the suite runs in, each with the chart installed.
import { readFileSync } from "node:fs";
import { runDeployment } from "../../shipping/installed.ts";
import { CHART, helm, newFile } from "../../shipping/tools.ts";
import { startControlPlane } from "../control-plane.ts";
import { startLab } from "../guest/lab.ts";
import { NODE } from "../guest/node.ts";
import { connectSandbox, SERVICE_NETWORK, startWorkloadControllers } from "../kubelet-workloads.ts";
import { startKubelet } from "../kubelet.ts";
import { startSnapshotController } from "../snapshot-controller.ts";
import { until } from "../wait.ts";
import { KUBELET_PORT, OPEN_KUBELET, socketToKubelet, startKubeletTunnel } from "./kubelet-tunnel.ts";
import { STORAGE } from "./storage.ts";

/** The suite names claims after the provisioner, and the scheduler takes it for the driver, so this name has no slash. */
const DRIVER = "stowage.example.org";
const NAMESPACE = "stowage";
const CONTROLLERS = ["ephemeral-volume", "volumeattributesclass-protection-controller"];
const MAX_VOLUMES = "16";

/**
 * Resolves with the control plane's `info` and `api`, the back end's `sim`, the `controller`, the `driver`'s name, and the names
 * of the `classes`. `mounts` lists what is still staged on the nodes.
 */
export async function startCluster(backend, { folder, images, cleanUps }) {
  const { sockets, apiServerFlags } = await startKubeletTunnel(folder);
  const start = backend === "heketi-block" ? inGuest : onTwoNodes;
  return start({ backend, images, cleanUps, sockets, controlPlane: { isLean: true, apiServerFlags } });
}

async function inGuest({ images, cleanUps, sockets, controlPlane }) {
  const options = { controlPlane, controllers: CONTROLLERS, kubeletSettings: OPEN_KUBELET, name: DRIVER };
  const { cluster, guest, rig, hello } = await startLab(cleanUps, options);
  sockets.set(NODE, await guest.forward(KUBELET_PORT));
  await hello.pod.delete();
  await rig.delete(hello.claim);
  for (const image of images) await guest.feed("ctr -n k8s.io images import -", readFileSync(image));
  const mounts = async () =>
    (await guest.shell("cat /proc/1/mounts")).match(/\/var\/lib\/kubelet\/plugins\/\S+/g) ?? [];
  const classes = { usual: rig.className };
  return { info: cluster.info, api: rig.api, sim: rig.sim, controller: rig.stowage, driver: rig.name, classes, mounts };
}

async function onTwoNodes({ backend, images, cleanUps, sockets, controlPlane }) {
  const { info, api, stop } = await startControlPlane({ serviceNetwork: SERVICE_NETWORK, ...controlPlane });
  cleanUps.push(stop, startWorkloadControllers(info, CONTROLLERS), await startSnapshotController(info));
  const storage = await STORAGE[backend](cleanUps);
  const classes = await installChart(info, api, backend, storage);
  const controller = await runDeployment(info, api, NAMESPACE);
  cleanUps.push(controller.kill);

  async function startNode(box, index) {
    const name = `node-${index}`;
    const settings = { ...OPEN_KUBELET, nodeStatusUpdateFrequency: "2s", syncFrequency: "10s" };
    const kubelet = await startKubelet(box, info, api, { name, settings, network: await connectSandbox(box, info) });
    sockets.set(name, socketToKubelet(box));
    for (const image of images) await kubelet.ctr("images", "import", image);
    // The node lifecycle controller, which would lift the taint that a new Node gets, does not run.
    await api.patch("Node", name, { spec: { taints: null } });
    const variables = { PROVISIONER_NAME: DRIVER, MAX_VOLUMES, ...box.nodeVariables };
    await kubelet.runPlugin(`${NAMESPACE}/plugin-${index}`, DRIVER, variables);
  }
  await until("the service account", () => api.get("ServiceAccount", `${NAMESPACE}/default`));
  await Promise.all([controller.ready(), ...storage.boxes.map(startNode)]);
  const mounts = async () => storage.boxes.flatMap((box) => box.mounts("/var/lib/kubelet/plugins/"));
  return { info, api, sim: storage.sim, controller, driver: DRIVER, classes, mounts };
}

async function installChart(info, api, backend, { credentials, parameters, attributes, shared }) {
  await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: NAMESPACE } });
  const metadata = { namespace: NAMESPACE, name: "credentials" };
  await api.create({ apiVersion: "v1", kind: "Secret", metadata, type: DRIVER, stringData: credentials });
  const classWith = (volumeBindingMode, more?) => ({
    volumeBindingMode,
    parameters: { backend, secretName: metadata.name, ...parameters, ...more },
  });
  const classes = {
    usual: classWith("WaitForFirstConsumer"),
    immediate: classWith("Immediate"),
    shared: classWith("WaitForFirstConsumer", shared),
  };
  const values = newFile({ provisionerName: DRIVER, storageCapacity: { enabled: true }, classes });
  await helm(["install", "stowage", CHART, "--namespace", NAMESPACE, "--values", values], info);
  if (attributes) {
    const fields = { metadata: { name: "changed" }, driverName: DRIVER, parameters: attributes };
    await api.request("POST", "/apis/storage.k8s.io/v1/volumeattributesclasses", fields);
  }
  return { usual: "usual", immediate: "immediate", shared: "shared", attributes: attributes && "changed" };
}
