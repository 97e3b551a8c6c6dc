// Each node's iSCSI initiator and multipath settings, as the node plugin there has reported them.
import { nodesWithKubelet } from "../../cluster/node-plugins.ts";
import type { Node } from "../../records/node.ts";
import { PLUGIN_REASONS } from "../../records/node-plugin.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { ownPods, pluginReports, type PluginReports } from "../own-pods.ts";
import type { Pod } from "../pods.ts";
import { ok, recorded, unchecked, type Entry, type Verdict } from "../../cluster/findings.ts";

const ABOUT = { group: "iSCSI on the nodes", code: "iscsi" };
const BY_HAND =
  'check by hand that iscsid and multipathd run, and that "multipathd show config" has find_multipaths yes';

export async function checkIscsi(view: ClusterView): Promise<Entry[]> {
  const nodes = nodesWithKubelet(view).filter(({ ready }) => ready);
  if (!view.hasVolumesThat("needsInitiator") || nodes.length === 0) return [];
  const [pods, reports] = await Promise.all([ownPods(view, "node"), pluginReports(view)]);
  const forAll = (verdict: Verdict): Entry[] => [{ ...ABOUT, subject: "settings", ...verdict }];
  if (!pods || !reports) {
    return forAll(
      unchecked("you may not list the plugin's pods and events", "Run doctor as the cluster's administrator."),
    );
  }
  if (pods.length === 0) {
    return forAll(
      unchecked(
        "the node plugin, which checks each node's settings, is not running",
        `Allow privileged pods in namespace ${view.namespace}, and set the chart's node.enabled to true or apply manifests/node. Or ${BY_HAND}.`,
      ),
    );
  }
  return nodes.map((node) => ({ ...ABOUT, subject: node.name, ...judge(node, pods, reports) }));
}

function judge(node: Node, pods: readonly Pod[], reports: PluginReports): Verdict {
  const own = pods.filter(({ spec }) => spec?.nodeName === node.name);
  const report = reports.latest(own, PLUGIN_REASONS.iscsiReady, PLUGIN_REASONS.iscsiNotReady);
  if (!report)
    return unchecked("no node plugin has reported on this node", `Wait for the plugin's pod, or ${BY_HAND}.`);
  if (report.reason === PLUGIN_REASONS.iscsiReady) return ok(report.message ?? "");
  // A node that takes no ordinary pods, such as one of the control plane, may never need an initiator.
  const isReserved = node.taints.some(({ effect }) => effect !== "PreferNoSchedule");
  const hasVolumes = node.volumesInUse.some((name) => name.startsWith("kubernetes.io/iscsi/"));
  return { ...recorded(report.message ?? ""), status: isReserved && !hasVolumes ? "note" : "problem" };
}
