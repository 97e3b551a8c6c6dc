import type { Failure } from "../../base/failure.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { failed, type Entry } from "../../cluster/findings.ts";
import { checkDiskId } from "../../controllers/attach/decide.ts";
import { isManaged, type ManagedPV } from "../../records/pv.ts";

/** The PVs that no pod could use, and those that several nodes could write to at once. */
export function checkVolumes(view: ClusterView): Entry[] {
  return [...view.pvs.values()].filter(isManaged).flatMap((pv) => {
    const faults = { "will-not-work": checkUsable(view, pv), "multi-attach": pv.details.unsafeSharing?.failure };
    return Object.entries(faults).flatMap(([code, failure]) =>
      failure ? { group: "PVs", subject: pv.name, code, ...failed(failure) } : [],
    );
  });
}

/** Why the controller would not attach a PV or the node plugin not mount it, as far as the PV itself shows. */
export function checkUsable(view: ClusterView, pv: ManagedPV): Failure | undefined {
  const { access, unmountable } = pv.details;
  return (access.isHotPlugged && pv.details.csi ? checkDiskId(view, pv) : undefined) ?? unmountable;
}
