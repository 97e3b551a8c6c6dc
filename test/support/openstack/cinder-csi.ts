// The driver that Stowage replaces on OpenStack: the real cinder-csi controller, with its sidecars.
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { attacherFor, installCommand, SIDECARS } from "../csi-sidecars.ts";
import { callCsi } from "../csi.ts";
import { startController } from "../process.ts";
import { sleep, until } from "../wait.ts";

export const DRIVER = "cinder.csi.openstack.org";
const PLUGIN = { module: "k8s.io/cloud-provider-openstack", version: "v1.34.1", kubernetes: "1.34.3" };

export const installCinderCsi = ({ sidecars = ["csi-provisioner", "csi-snapshotter"], ...how } = {}) => ({
  plugin: installCommand("cinder-csi-plugin", PLUGIN, how),
  sidecars: sidecars.map((name) => installCommand(name, SIDECARS[name], how)),
});

/** Starts it with nothing that drives its `attacher`. `cluster` is a control plane's `info`, and `conf` is cloud.conf. */
export async function startPrograms({ plugin, sidecars }, cluster, api, conf, clusterName) {
  const folder = mkdtempSync(join(cluster.folder, "cinder-csi-"));
  const [socket, file] = [join(folder, "csi.sock"), join(folder, "cloud.conf")];
  // With this, it calls no metadata service.
  writeFileSync(file, `${conf}[Metadata]\nsearch-order = configDrive\n`);
  const start = (...command) => startController({ KUBECONFIG: cluster.kubeconfig }, { command });
  const flags = ["--provide-node-service=false", "--with-topology=false", `--cluster=${clusterName}`];
  const processes = [start(plugin, `--endpoint=unix://${socket}`, `--cloud-config=${file}`, ...flags)];
  const call = (method, request) => callCsi(socket, method, request);
  await until("cinder-csi", () => call("Probe"));
  const shared = [
    "--timeout=3m",
    "--extra-create-metadata",
    "--leader-election",
    "--leader-election-namespace=kube-system",
  ];
  shared.push(`--csi-address=${socket}`, `--kubeconfig=${cluster.kubeconfig}`, "--retry-interval-max=3s");
  const flagsOf = (sidecar) => shared.filter((flag) => !(sidecar.endsWith("resizer") && flag.includes("-create-")));
  processes.push(...sidecars.map((sidecar) => start(sidecar, ...flagsOf(sidecar))));
  return { call, processes, attacher: attacherFor(DRIVER, api, call) };
}

export async function startCinderCsi(cluster, api, conf, clusterName) {
  const { call, processes, attacher } = await startPrograms(installCinderCsi(), cluster, api, conf, clusterName);
  let isStopped = false;
  const attaching = (async () => {
    for (; !isStopped; await sleep(1_000)) await attacher.runRound();
  })();
  return {
    call,
    log: () => processes.flatMap(({ lines }) => lines.slice(-15)).join("\n"),
    async stop() {
      isStopped = true;
      await Promise.all([attaching, ...processes.map((one) => one.kill())]);
    },
  };
}
