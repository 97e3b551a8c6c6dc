import type { V1Pod } from "@kubernetes/client-node";
import { mapLimited } from "../../base/async.ts";
import { keyOf } from "../../kube/objects.ts";
import { PODS } from "../../kube/resources.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { claimKeysOf, mountProblem, podWarnings } from "../pods.ts";
import { count, isFailure, note, outcomeOf, unchecked, type Entry } from "../../cluster/findings.ts";

const PARALLEL_PODS = 8;
const MOST_PODS_SHOWN = 10;
const ABOUT = { group: "Pods", code: "mount" };

/** Pods that cannot use a volume of ours. Only those with a warning that names one are read. */
export async function checkPods(view: ClusterView): Promise<Entry[]> {
  const found = await outcomeOf(findProblems(view));
  if (isFailure(found)) return [{ ...ABOUT, subject: "mounts", ...unchecked(found.message, asCallers(found).fix) }];
  if (found.length <= MOST_PODS_SHOWN) return found;
  const rest = note(count(found.length - MOST_PODS_SHOWN, "more pod"), "Run stowage explain --pod on one.");
  return [...found.slice(0, MOST_PODS_SHOWN), { ...ABOUT, subject: "others", ...rest }];
}

async function findProblems(view: ClusterView): Promise<Entry[]> {
  const namesOurs = (message = ""): boolean => message.split(/[\s"]+/).some((word) => view.pvs.get(word)?.details);
  const suspects = [...(await podWarnings(view)).values()].filter((events) =>
    events.some(({ message }) => namesOurs(message)),
  );
  const found = await mapLimited(suspects, PARALLEL_PODS, async (warnings) => {
    const { namespace, name, uid } = warnings[0]?.involvedObject ?? {};
    const pod = name ? await view.client.get<V1Pod>({ resource: PODS, namespace, name }) : undefined;
    if (!pod || pod.metadata.uid !== uid) return [];
    return claimKeysOf(pod).flatMap((key) => {
      const pv = view.pvs.get(view.claims.get(key)?.volumeName ?? "");
      const verdict = pv?.details && mountProblem(view, pod, pv, warnings);
      return verdict ? [{ ...ABOUT, subject: keyOf(pod.metadata), ...verdict }] : [];
    });
  });
  return found.flat();
}
