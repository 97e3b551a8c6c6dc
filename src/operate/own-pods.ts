// The deployment's own pods, known by the labels that the chart and the manifests give them.
import type { V1Pod } from "@kubernetes/client-node";
import { tolerate } from "../kube/errors.ts";
import { PODS } from "../kube/resources.ts";
import { listAll, type ClusterView } from "./cluster-view.ts";
import { hasEnded, type Pod } from "./pods.ts";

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
