// Runs the commands under "From nothing to a pod" on a back end's page, with real kubectl and Helm.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { runDeployment } from "../shipping/installed.ts";
import { containerOf, helmPath, newFolder, read, succeed } from "../shipping/tools.ts";
import { writeKubeconfig } from "./control-plane.ts";
import { kubeApi } from "./kube-api.ts";
import { startChartRegistry } from "./registry.ts";
import { deploy, unique } from "./rig.ts";
import { until } from "./wait.ts";

const POD_FILE = "docs/first-pod.yaml";

/** The lines of the code blocks in one language under a heading of a back end's page. */
function linesOf(
  backend,
  language,
  heading = `From nothing to a pod${backend === "heketi-block" ? " with a block volume" : ""}`,
) {
  const [section] = new RegExp(`^## ${heading}\\n[^]*?(?=^## )`, "m").exec(read(`docs/${backend.split("-")[0]}.md`));
  const blocks = section.replace(/^ +/gm, "").match(new RegExp(`(?<=\`{3}${language}\\n)[^\`]+(?=\\n\`{3})`, "g"));
  return blocks.flatMap((block) => block.split(/(?<!\\)\n/));
}
export const commandsOf = (backend, heading?) => linesOf(backend, "sh", heading);
/** What the page says that those commands print. */
const outputOf = (backend) => linesOf(backend, "text");

/**
 * Creates the reader's namespace, and returns a function that runs a command there, in a folder with `files`. The
 * manual's REGISTRY is the one that is given.
 */
export async function openShell(cluster, api, tenant, files, { host, caFile }) {
  await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: tenant } });
  await until("the service account", () => api.get("ServiceAccount", `${tenant}/default`));
  const cwd = newFolder();
  mkdirSync(join(cwd, "docs"));
  for (const [file, text] of Object.entries(files)) writeFileSync(join(cwd, file), text);
  const env = {
    HOME: cwd,
    KUBECONFIG: writeKubeconfig(join(cwd, "kubeconfig"), cluster.access, tenant),
    PATH: [...[cluster.programs.kubectl, helmPath()].map(dirname), process.env.PATH].join(":"),
    SSL_CERT_FILE: caFile,
  };
  return (command) => succeed("bash", ["-c", command.replaceAll("REGISTRY", host)], { cwd, env });
}

/**
 * Resolves with a rig for what was installed, the page's claim and its PV, and with `kubelet` the pod and the plugin.
 * The control plane runs no workloads, so this starts the chart's containers and assigns the pod to its node.
 * - `files`: those that the page tells the reader to save
 * - `replace`: the reader's own values for the page's examples
 * - `name`: the provisioner's
 * - `kubelet`, `nodeVariables`: without them, the last command, which waits for the pod, is left out
 * - `hasNodes`: the cluster schedules and runs pods and DaemonSets by itself, so only the controller is started
 */
export async function followWalkthrough(cluster, { backend, sim, files, kubelet, nodeVariables, ...options }) {
  const [namespace, tenant] = [unique("storage"), unique("tenant")];
  const { name = `example.org/${namespace}`, replace = {} } = options;
  // The pages call the namespace and the class "stowage", and several deployments may share this cluster.
  const own = Object.entries({ "example.org/stowage": name, ...replace });
  const adapt = (text) =>
    own
      .reduce((result, [example, value]) => result.replaceAll(example, value), text)
      .replace(/(?<=-n |namespace[ /]|classes\.|storageClassName: )stowage/g, namespace);
  const [api, registry] = [kubeApi(cluster.access), await startChartRegistry()];
  const saved = { ...files, [POD_FILE]: adapt(read(POD_FILE)) };
  const run = await openShell(cluster, api, tenant, saved, registry).finally(api.close);

  const commands = commandsOf(backend).map(adapt);
  const waitForPod = commands.pop();
  let printed = "";
  for (const command of commands) printed += await run(command);
  registry.stop();
  const unseen = outputOf(backend)
    .slice(0, -1)
    .filter((line) => !printed.includes(adapt(line)));
  if (unseen.length > 0) throw new Error(`The page promises ${unseen}, but the commands printed:\n${printed}`);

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
