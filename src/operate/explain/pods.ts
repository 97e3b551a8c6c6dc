import type { V1Pod } from "@kubernetes/client-node";
import { keyOf } from "../../kube/objects.ts";
import { PODS } from "../../kube/resources.ts";
import type { Claim } from "../../records/claim.ts";
import { asCallers, listAll, type ClusterView } from "../../cluster/view.ts";
import { awaitsVolumes, claimKeysOf, hasEnded, mountProblem, podWarnings, type Pod } from "../pods.ts";
import { count, isFailure, note, ok, outcomeOf, unchecked, type Entry, type Verdict } from "../../cluster/findings.ts";

const MOST_PODS_SHOWN = 10;

/** The pods that use these claims, which share a namespace; or only the one that was asked about. */
export async function explainPods(view: ClusterView, claims: readonly Claim[], only?: Pod): Promise<Entry[]> {
  const namespace = only?.metadata.namespace ?? claims[0]?.namespace;
  if (!namespace) return [];
  const listing = only ? [only] : listAll<V1Pod>(view.client, { resource: PODS, namespace });
  const read = await outcomeOf(Promise.all([listing, podWarnings(view, namespace)]));
  if (isFailure(read)) {
    return [{ group: "Pods", subject: "pods", code: "pod", ...unchecked(read.message, asCallers(read).fix) }];
  }
  const [pods, warnings] = read;
  const sections = pods.flatMap((pod) => {
    const used = claims.filter(({ key }) => claimKeysOf(pod).includes(key));
    if (!only && (used.length === 0 || hasEnded(pod))) return [];
    const problems = used.flatMap(({ volumeName = "" }) => {
      const pv = view.pvs.get(volumeName);
      return (pv && mountProblem(view, pod, pv, warnings.get(pod.metadata.uid))) ?? [];
    });
    const group = `Pod ${keyOf(pod.metadata)}`;
    return [
      [
        { group, subject: "state", code: "pod", ...stateOf(pod) },
        ...problems.map((verdict) => ({ group, subject: "mount", code: "mount", ...verdict })),
      ],
    ];
  });
  const shown = sections.sort((a, b) => b.length - a.length).slice(0, MOST_PODS_SHOWN);
  const rest = note(count(sections.length - shown.length, "more pod"), "Run stowage explain --pod on one.");
  return [
    ...shown.flat(),
    ...(sections.length > shown.length ? [{ group: "Pods", subject: "others", code: "pod", ...rest }] : []),
  ];
}

function stateOf(pod: Pod): Verdict {
  const { spec, status } = pod;
  if (!spec?.nodeName) {
    const reason = status?.conditions?.find(({ type }) => type === "PodScheduled")?.message;
    return note(`it has no node yet${reason ? `: ${reason}` : ""}`);
  }
  if (awaitsVolumes(pod)) return note(`Pending on node ${spec.nodeName}, with no container created yet`);
  return ok(`${status?.phase} on node ${spec.nodeName}`);
}
