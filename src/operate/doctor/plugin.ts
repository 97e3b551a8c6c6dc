// The node plugin: its CSIDriver, and its registration and version on each node.
import type { V1CSIDriver } from "@kubernetes/client-node";
import { hasPlugin, INSTALL_PLUGIN, missingPlugin, nodesWithKubelet } from "../../cluster/node-plugins.ts";
import { CSI_DRIVERS } from "../../kube/resources.ts";
import { PLUGIN_REASONS } from "../../records/node-plugin.ts";
import type { Node } from "../../records/node.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { imageOf, ownPods, pluginReports, type PluginReports } from "../own-pods.ts";
import type { Pod } from "../pods.ts";
import {
  failed,
  isFailure,
  note,
  ok,
  outcomeOf,
  problem,
  recorded,
  unchecked,
  type Entry,
  type Verdict,
} from "../../cluster/findings.ts";

export async function checkPlugin(view: ClusterView): Promise<Entry[]> {
  const { csiDriver } = view.names;
  if (!view.hasVolumesThat("needsNodePlugin") || !csiDriver) return [];
  const entry = (subject: string, code: string, verdict: Verdict): Entry => ({
    group: "Node plugin",
    subject,
    code,
    ...verdict,
  });
  const nodes = nodesWithKubelet(view);
  const [driver, plugins, controllers, reports] = await Promise.all([
    judgeDriver(view, csiDriver, nodes.length > 0),
    ownPods(view, "node"),
    ownPods(view, "controller"),
    pluginReports(view),
  ]);
  const nowhere = missingPlugin(view);
  const images = new Set(controllers?.flatMap((pod) => imageOf(pod) ?? []));
  const perNode = nodes.map((node) => {
    const pods = plugins?.filter(({ spec }) => spec?.nodeName === node.name) ?? [];
    return entry(node.name, "plugin", judgeNode(view, node, pods, images, reports));
  });
  const unseen = unchecked("you may not list the plugin's pods", "Run doctor as the cluster's administrator.");
  return [
    entry("CSIDriver", "csi-driver", driver),
    ...(nowhere ? [entry("registration", "plugin", failed(nowhere))] : []),
    ...perNode.filter(({ status }) => !nowhere || status === "problem"),
    ...(plugins || nodes.length === 0 ? [] : [entry("version", "plugin-version", unseen)]),
  ];
}

async function judgeDriver({ client }: ClusterView, name: string, runsPods: boolean): Promise<Verdict> {
  const driver = await outcomeOf(client.get<V1CSIDriver>({ resource: CSI_DRIVERS, name }));
  if (isFailure(driver)) return unchecked(driver.message, asCallers(driver).fix);
  if (!driver) return (runsPods ? problem : note)(`there is no CSIDriver ${name}`, INSTALL_PLUGIN);
  if (driver.spec.attachRequired !== false) return ok(`${name} exists, and asks for attachments`);
  return problem(
    `CSIDriver ${name} has attachRequired: false, so no disk is ever attached`,
    `Delete it with kubectl delete csidriver ${name}, and apply the chart or the manifests again.`,
  );
}

function judgeNode(
  view: ClusterView,
  node: Node,
  pods: readonly Pod[],
  controllerImages: ReadonlySet<string>,
  reports: PluginReports | undefined,
): Verdict {
  const [pod] = pods;
  const inNamespace = `kubectl -n ${view.namespace}`;
  if (!node.ready) return note("the node is not Ready");
  if (!hasPlugin(view, node)) {
    if (!pod) return note("no plugin is registered here", "Keep pods that use these volumes off this node.");
    const { name } = pod.metadata;
    if (!pod.status?.containerStatuses?.some(({ state }) => state?.running)) {
      return problem(`the plugin's pod ${name} is not running`, `See why: ${inNamespace} describe pod ${name}`);
    }
    const unregistered = `the plugin's pod ${name} is running, but has not registered with kubelet`;
    const report = reports?.latest(pods, PLUGIN_REASONS.notRegistered);
    const { detail, fix } = recorded(report?.message ?? "");
    const readLog = `Its log says why: ${inNamespace} logs ${name}. If kubelet has never found the plugin, set the chart's node.kubeletRoot, or the folder in manifests/node, to kubelet's --root-dir on that node.`;
    return problem(report ? `${unregistered}: ${detail}` : unregistered, fix ?? readLog);
  }
  const [wanted] = controllerImages;
  const stale = wanted && pods.find((one) => !controllerImages.has(imageOf(one) ?? ""));
  if (!stale) return ok(pod ? `registered, with image ${imageOf(pod)}` : "registered");
  const owner = stale.metadata.ownerReferences?.[0]?.name ?? "stowage-node";
  return problem(
    `the plugin runs ${imageOf(stale)}, and the controller ${wanted}`,
    `Let a rollout finish. If the DaemonSet's strategy is OnDelete, drain the node and delete pod ${stale.metadata.name}. If its image is old: ${inNamespace} set image daemonset/${owner} stowage=${wanted}`,
  );
}
