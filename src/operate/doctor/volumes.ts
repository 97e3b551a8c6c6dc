import type { ClusterView } from "../../cluster/view.ts";
import { failed, type Entry } from "../../cluster/findings.ts";

/** The PVs that several nodes could write to at once. */
export function checkVolumes(view: ClusterView): Entry[] {
  return [...view.pvs.values()].flatMap(({ name, details }) => {
    const failure = details?.unsafeSharing?.failure;
    return failure ? [{ group: "PVs", subject: name, code: "multi-attach", ...failed(failure) }] : [];
  });
}
