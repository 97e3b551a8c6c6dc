// The deployment's own pods, known by the labels that the chart and the manifests give them.
import type { CoreV1Event, V1Pod } from "@kubernetes/client-node";
import { groupBy } from "../base/collections.ts";
import { tolerate } from "../kube/errors.ts";
import { EVENTS, PODS } from "../kube/resources.ts";
import { listAll, type ClusterView } from "../cluster/view.ts";
import { hasEnded, seenAt, type Pod } from "./pods.ts";

/** `undefined` when the caller may not list them. */
export async function ownPods(
  { client, namespace }: ClusterView,
  component: "controller" | "node",
): Promise<Pod[] | undefined> {
  const labelSelector = `app.kubernetes.io/name=stowage,app.kubernetes.io/component=${component}`;
  const pods = await listAll<V1Pod>(client, { resource: PODS, namespace }, { labelSelector }).catch(tolerate(403));
  return pods?.filter((pod) => !pod.metadata.deletionTimestamp && !hasEnded(pod));
}

export function imageOf({ spec }: Pod): string | undefined {
  return (spec?.containers.find(({ name }) => name === "stowage") ?? spec?.containers[0])?.image;
}

export interface PluginReports {
  /** The last thing that the plugin in one of these pods has said with one of these reasons. */
  latest(pods: readonly Pod[], ...reasons: string[]): CoreV1Event | undefined;
}

/** The events that the node plugin has put on its own pods. `undefined` when the caller may not list them. */
export async function pluginReports({ client, namespace, names }: ClusterView): Promise<PluginReports | undefined> {
  const query = { fieldSelector: `involvedObject.kind=Pod,source=${names.csiDriver ?? ""}` };
  const events = await listAll<CoreV1Event>(client, { resource: EVENTS, namespace }, query).catch(tolerate(403));
  const byPod = groupBy(events ?? [], ({ involvedObject }) => involvedObject.uid);
  const latest: PluginReports["latest"] = (pods, ...reasons) =>
    pods
      .flatMap(({ metadata }) => byPod.get(metadata.uid) ?? [])
      .filter(({ reason = "" }) => reasons.includes(reason))
      .sort((a, b) => seenAt(a) - seenAt(b))
      .at(-1);
  return events && { latest };
}
