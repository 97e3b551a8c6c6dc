// Why pods cannot use their volumes, from the events that kubelet, the scheduler and the node plugin put on them.
import type { CoreV1Event, V1Pod } from "@kubernetes/client-node";
import { groupBy } from "../base/collections.ts";
import { hasPlugin, missingPlugin } from "../cluster/node-plugins.ts";
import { keyOf, timeOf, type Wire } from "../kube/objects.ts";
import { EVENTS } from "../kube/resources.ts";
import { PLUGIN_REASONS } from "../records/node-plugin.ts";
import type { PV } from "../records/pv.ts";
import { listAll, type ClusterView } from "../cluster/view.ts";
import { problem, recorded, type Verdict } from "../cluster/findings.ts";

export type Pod = Wire<V1Pod>;

const MOUNT_REASONS = ["FailedMount", "FailedMapVolume", "FailedAttachVolume"];
const CONDITIONS: readonly string[] = [PLUGIN_REASONS.abnormal, PLUGIN_REASONS.normal];
/** The plugin repeats its event at least every two minutes while a mount stays broken. */
const STILL_BROKEN_MS = 150_000;

/** The keys of the claims that a pod uses. An ephemeral volume's claim is named after the pod and the volume. */
export function claimKeysOf({ metadata: { namespace, name }, spec }: Pod): string[] {
  return (spec?.volumes ?? []).flatMap((volume) => {
    const claim = volume.ephemeral ? `${name}-${volume.name}` : volume.persistentVolumeClaim?.claimName;
    return claim ? keyOf({ namespace, name: claim }) : [];
  });
}

export function hasEnded({ status }: Pod): boolean {
  return status?.phase === "Succeeded" || status?.phase === "Failed";
}

/** Kubelet creates no container, and pulls no image, until every volume is mounted. */
export function awaitsVolumes({ metadata, status }: Pod): boolean {
  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  const isUnbegun = containers.every(({ state }) =>
    /^(ContainerCreating|PodInitializing)$/.test(state?.waiting?.reason ?? ""),
  );
  return status?.phase === "Pending" && !metadata.deletionTimestamp && isUnbegun;
}

export function seenAt({ series, lastTimestamp, eventTime }: CoreV1Event): number {
  return timeOf(series?.lastObservedTime ?? lastTimestamp ?? eventTime) || 0;
}

/**
 * Pods' warnings, and the events that end a warning on a mount, by the pod's uid and oldest first. With no namespace,
 * those of the whole cluster.
 */
export async function podWarnings({ client }: ClusterView, namespace?: string): Promise<Map<string, CoreV1Event[]>> {
  const list = (selector: string): Promise<CoreV1Event[]> =>
    listAll(client, { resource: EVENTS, namespace }, { fieldSelector: `${selector},involvedObject.kind=Pod` });
  const events = (await Promise.all([list("type=Warning"), list(`reason=${PLUGIN_REASONS.normal}`)])).flat();
  return groupBy(
    events.sort((a, b) => seenAt(a) - seenAt(b)),
    ({ involvedObject }) => involvedObject.uid ?? "",
  );
}

/** What keeps the pod from this volume now. Events outlast their cause, so the pod's state decides if they count. */
export function mountProblem(
  view: ClusterView,
  pod: Pod,
  pv: PV,
  warnings: readonly CoreV1Event[] = [],
): Verdict | undefined {
  const aboutPV = warnings.filter(({ message }) => message?.split(/[\s"]+/).includes(pv.name));
  const condition = aboutPV.findLast(({ reason = "" }) => CONDITIONS.includes(reason));
  const isAbnormal = condition?.type === "Warning" && Date.now() - seenAt(condition) < STILL_BROKEN_MS;
  if (isAbnormal && !hasEnded(pod) && !pod.metadata.deletionTimestamp) return recorded(condition.message ?? "");
  const node = view.nodes.get(pod.spec?.nodeName ?? "");
  if (!node || !awaitsVolumes(pod)) return undefined;
  const noPlugin = pv.details?.csi && !hasPlugin(view, node) && missingPlugin(view, node.name);
  if (noPlugin) return problem(noPlugin.message, noPlugin.fix);

  const failure = aboutPV.findLast(({ reason = "" }) => MOUNT_REASONS.includes(reason));
  const isAttached = view.attachmentsOfPV(pv.name).some(({ nodeName, attached }) => attached && nodeName === node.name);
  if (!failure || (failure.reason === "FailedAttachVolume" && isAttached)) return undefined;
  const { detail, fix } = recorded(`${failure.reason}: ${failure.message}`);
  const [, actual, stated] = /holds (ext[34]|xfs), not (ext[34]|xfs)/.exec(detail) ?? [];
  if (actual && stated) return problem(detail, `Nothing was written. ${changeFsType(pod, pv, stated, actual)}`);
  if (/Multi-Attach/.test(detail)) {
    return problem(
      detail,
      "Stop the pod that uses the volume on the other node. If that node is dead, power its VM off.",
    );
  }
  const readLog = `Kubelet tries again by itself. If this lasts, its log on node ${node.name} has more.`;
  return problem(detail, fix ?? iscsiFix(detail, node.name) ?? readLog);
}

/** Kubelet's own iSCSI plugin gives only the error of the call that failed. */
function iscsiFix(error: string, nodeName: string): string | undefined {
  if (/iscsi\.json.*read-only file system/.test(error)) {
    return `The volume's file system has failed on node ${nodeName}. The node plugin mounts it afresh once the pods that had it are gone and a portal answers. The claim's latest ${PLUGIN_REASONS.abnormal} event says which of the two it waits for.`;
  }
  const [, path] =
    /(?:mkdir|stat) (\/\S*kubernetes\.io\/iscsi\/\S+): (?:file exists|input\/output error)/.exec(error) ?? [];
  // While any pod wants the volume, kubelet takes it to be mounted, and would give that pod the empty folder.
  if (path) {
    return `The volume's file system has shut down, and kubelet cannot unmount it. The node plugin repairs that by itself. Without the plugin, first stop every pod of this claim on node ${nodeName}, this one too, and wait until they have gone. Then run this on the node, and start them again: umount ${path}`;
  }
  if (!/iscsi/i.test(error) || !/failed to get any path|executable file not found|iscsiadm/.test(error))
    return undefined;
  return `Check that node ${nodeName} reaches the volume's portals on port 3260, and run stowage doctor, which checks its iSCSI initiator.`;
}

/** A PV's source cannot be edited. Retain comes first, so that removing the PV leaves its volume. */
function changeFsType({ metadata }: Pod, { name }: PV, from: string, to: string): string {
  const commands = [
    `kubectl get pv ${name} -o json | sed 's/"fsType": "${from}"/"fsType": "${to}"/' > ${name}.json`,
    `kubectl patch pv ${name} -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`,
    `kubectl delete pv ${name} --wait=false`,
    `kubectl patch pv ${name} -p '{"metadata":{"finalizers":null}}'`,
    `kubectl create -f ${name}.json`,
  ];
  return `Stop pod ${keyOf(metadata)}, replace the PV with one of type ${to}, and start the pod again: ${commands.join(" && ")}`;
}
