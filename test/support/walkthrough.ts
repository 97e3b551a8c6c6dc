// Runs the commands under "From nothing to a pod" on a back end's page, with real kubectl and Helm.
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { runDeployment } from "../shipping/installed.ts";
import { CHART, containerOf, newFolder, read, succeed } from "../shipping/tools.ts";
import { condaPrograms } from "./components.ts";
import { writeKubeconfig } from "./control-plane.ts";
import { kubeApi } from "./kube-api.ts";
import { deploy, unique } from "./rig.ts";
import { until } from "./wait.ts";

const POD_FILE = "docs/first-pod.yaml";

/** The commands of one shell block in that section. */
export function commandsOf(backend, block) {
  const [section] = /^## From nothing to a pod\n[^]*?(?=^## )/m.exec(read(`docs/${backend.split("-")[0]}.md`));
  return section.match(/(?<=```sh\n)[^`]+(?=\n```)/g)[block].split(/(?<!\\)\n/);
}

/** Creates the reader's namespace, and returns a function that runs a command there, in a folder with `files`. */
export async function openShell(cluster, api, tenant, files) {
  await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: tenant } });
  await until("the service account", () => api.get("ServiceAccount", `${tenant}/default`));
  const cwd = newFolder();
  symlinkSync(CHART, join(cwd, "chart"));
  mkdirSync(join(cwd, "docs"));
  for (const [file, text] of Object.entries(files)) writeFileSync(join(cwd, file), text);
  const programs = [cluster.programs.kubectl, condaPrograms("helm", ["kubernetes-helm"], ["helm"]).helm];
  const env = {
    HOME: cwd,
    KUBECONFIG: writeKubeconfig(join(cwd, "kubeconfig"), cluster.access, tenant),
    PATH: [...programs.map(dirname), process.env.PATH].join(":"),
  };
  return (command) => succeed("bash", ["-c", command], { cwd, env });
}

/**
 * Resolves with a rig for what was installed, the page's claim and its PV, and with `kubelet` the pod and the plugin.
 * The control plane runs no workloads, so this starts the chart's containers and assigns the pod to its node.
 * - `files`: those that the page tells the reader to save
 * - `replace`: the reader's own values for the page's examples
 * - `name`: the provisioner's; `block`: which of the section's shell blocks
 * - `kubelet`, `nodeVariables`: without them, the last command, which waits for the pod, is left out
 * - `hasNodes`: the cluster schedules and runs pods and DaemonSets by itself, so only the controller is started
 */
export async function followWalkthrough(cluster, { backend, sim, files, kubelet, nodeVariables, ...options }) {
  const [namespace, tenant] = [unique("storage"), unique("tenant")];
  const { name = `example.org/${namespace}`, replace = {}, block = 0 } = options;
  // The pages call the namespace and the class "stowage", and several deployments may share this cluster.
  const own = Object.entries({ "example.org/stowage": name, REGISTRY: "localhost", ...replace });
  const adapt = (text) =>
    own
      .reduce((result, [example, value]) => result.replaceAll(example, value), text)
      .replace(/(?<=-n |namespace |classes\.|storageClassName: )stowage/g, namespace);
  const api = kubeApi(cluster.access);
  const run = await openShell(cluster, api, tenant, { ...files, [POD_FILE]: adapt(read(POD_FILE)) }).finally(api.close);

  const commands = commandsOf(backend, block).map(adapt);
  const waitForPod = commands.pop();
  for (const command of commands) await run(command);

  const nothingMore = { rbac: () => [], secret: false, storageClass: false, start: false };
  const rig = await deploy(cluster, { backend, sim, name, namespace, tenant, ...nothingMore });
  rig.className = namespace;
  rig.processes.push(await runDeployment(cluster, rig.api, namespace));
  const claim = await rig.api.get("PersistentVolumeClaim", `${tenant}/hello`);
  if (options.hasNodes) await run(waitForPod);
  if (!kubelet) return { rig, claim, pv: await rig.bound(claim) };

  const { env } = containerOf(await rig.api.get("DaemonSet", `${namespace}/stowage-node`));
  const variables = { PROVISIONER_NAME: env.find((one) => one.name === "PROVISIONER_NAME").value, ...nodeVariables };
  const runPlugin = () => kubelet.runPlugin(`${namespace}/${unique("node")}`, name.replace("/", "."), variables);
  const [plugin, pv] = await Promise.all([runPlugin(), rig.bound(claim)]);
  const pod = await kubelet.adoptPod(`${tenant}/hello`);
  await run(waitForPod);
  return { rig, claim, pv, pod, plugin, runPlugin };
}

/** The `files` and `replace` of a reader whose Heketi is this simulator. */
export const heketiReader = ({ url, key }) => ({
  files: { "admin.key": `${key}\n` },
  replace: { "http://heketi.storage.svc:8080": url },
});
