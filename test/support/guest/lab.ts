// A cluster with one real node and a real iSCSI target, and Stowage installed there by the heketi-block walkthrough.
import { randomUUID } from "node:crypto";
import { startControlPlane } from "../control-plane.ts";
import { callCsi } from "../csi.ts";
import { startHeketi } from "../heketi/simulator.ts";
import { connectSandbox, SERVICE_NETWORK, startWorkloadControllers } from "../kubelet-workloads.ts";
import { startSandbox } from "../sandbox.ts";
import { until } from "../wait.ts";
import { commandsOf, followWalkthrough, heketiReader } from "../walkthrough.ts";
import { hotPlug } from "./hot-plug.ts";
import { installGuestImage } from "./image.ts";
import { addBridge, bootGuest } from "./machine.ts";
import { joinCluster, PATIENTLY } from "./node.ts";
import { SYSTEM_FILES } from "./system-files.ts";
import { PORTALS, startTargets } from "./targets.ts";

const CSI_PORT = 2001;
const KUBELET_FILE = "etc/kubernetes/kubelet.json";

/**
 * `cleanUps` gets what has to be stopped, in the order in which it was started. `controlPlane` has further options for
 * it, `controllers` are further ones of Kubernetes to run, and `kubeletSettings` replace those of the guest's kubelet.
 * `name` is the provisioner's.
 */
export async function startLab(cleanUps, { controlPlane, controllers = [], kubeletSettings, name } = {}) {
  const image = installGuestImage();
  const [cluster, box] = await Promise.all([
    startControlPlane({ serviceNetwork: SERVICE_NETWORK, ...controlPlane }),
    startSandbox(),
  ]);
  // The controller runs outside the guest, where it is not emulated, so nothing makes pods for its Deployment.
  cleanUps.push(cluster.stop, box.stop, startWorkloadControllers(cluster.info, ["daemonset", ...controllers]));
  const network = await connectSandbox(box, cluster.info);
  await addBridge(box);
  const flags = "systemd.mask=containerd.service systemd.mask=multipathd.service";
  const [guest, targets] = await Promise.all([
    bootGuest(box, image, { name: "node", host: 21, uuid: randomUUID(), cores: 2, mib: 3072 }),
    bootGuest(box, image, { name: "store", host: 10, uuid: randomUUID(), cores: 1, mib: 1024, flags }).then(
      startTargets,
    ),
  ]);
  const settings = { ...JSON.parse(SYSTEM_FILES[KUBELET_FILE]), ...kubeletSettings };
  await guest.feed(`cat > /${KUBELET_FILE}`, JSON.stringify(settings));
  const node = await joinCluster(box, guest, image, cluster.api, network.kubeconfig);

  const sim = await startHeketi({ hosts: PORTALS, blockHooks: targets.blockHooks });
  cleanUps.push(() => sim.stop());
  await guest.shell(commandsOf("heketi-block", "Preparing nodes for block volumes").join("\n"));
  const reader = { backend: "heketi-block", sim, name, hasNodes: true, ...heketiReader(sim) };
  const { rig, ...hello } = await followWalkthrough(cluster.info, reader);
  cleanUps.push(rig.close);

  const driver = rig.name.replace("/", ".");
  const isRegistered = async () =>
    (await rig.api.get("CSINode", "node")).spec.drivers?.some((one) => one.name === driver);
  await until("the node plugin", isRegistered, PATIENTLY);
  const ends = [`TCP-LISTEN:${CSI_PORT},fork,reuseaddr,backlog=64`, `UNIX:/var/lib/kubelet/plugins/${driver}/csi.sock`];
  await guest.shell('systemd-run --quiet socat "$@"', ...ends);
  const socket = await guest.forward(CSI_PORT);
  await until("the way to the plugin", () => callCsi(socket, "Probe"), PATIENTLY);

  return {
    cluster,
    guest,
    targets,
    rig,
    ...node,
    hello: { ...hello, pod: node.podNamed(`${rig.tenant}/hello`) },
    disks: hotPlug(box.mkdir("disks"), guest),
    /** The shipped DaemonSet's plugin, called as kubelet or Nomad would. */
    plugin: {
      call: (method, request, options) => callCsi(socket, method, request, options),
      log: () => guest.shell(`cat /var/log/pods/${rig.namespace}_stowage-node*/stowage/*.log | tail -n 40`),
      async metric(name) {
        const text = await guest.shell("busybox wget -qO- http://127.0.0.1:9841/metrics");
        return Number(new RegExp(`^${name}\\{.*\\} (.*)`, "m").exec(text)[1]);
      },
    },
  };
}
