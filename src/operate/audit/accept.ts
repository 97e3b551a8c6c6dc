// An operator's word that this cluster may destroy volumes which came from a backup or from another cluster.
import { mapLimited } from "../../base/async.ts";
import { invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import { isUnboundCopy, makerOf } from "../../cluster/ownership.ts";
import { takeOwnership } from "../../cluster/marks.ts";
import { shouldDelete } from "../../controllers/volume/decide.ts";
import { provenanceAnnotations } from "../../records/provenance.ts";
import { isManaged, type ManagedPV } from "../../records/pv.ts";
import { canonicalId } from "../../records/references.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { failed, isFailure, ok, outcomeOf, type Entry } from "../../cluster/findings.ts";
import { PARALLEL_READS, requireWholeView, takeInventory } from "./inventory.ts";

export interface Acceptance {
  /** PV names or volume ids. */
  names: readonly string[];
  tags: readonly string[];
}

/**
 * A tag settles whose its volumes are, and no more: after a disaster every restored PV is Released until its claim is
 * back, and must outlast that. Only a PV that is named is accepted as released for good.
 */
export async function acceptVolumes(view: ClusterView, { names, tags }: Acceptance): Promise<Entry[]> {
  requireWholeView(view);
  const ours = [...view.pvs.values()].filter(isManaged).filter(({ details }) => details.ours && details.record);
  const named = names.flatMap((name) => {
    const pvs = ours.filter(
      (pv) => pv.name === name.toLowerCase() || pv.volumeId === canonicalId(view.backendTypes, name),
    );
    if (pvs.length > 0) return pvs;
    throw invalid(
      `no PV that Stowage may delete is named ${excerpt(name, 253)} or records that volume`,
      "Take the name from kubectl get pv.",
    );
  });
  const inventory = tags.length > 0 ? await takeInventory(view) : undefined;
  const tagOf = (pv: ManagedPV): string => makerOf(pv, inventory?.volumes.get(pv.volumeId ?? "")?.volume) ?? "";
  const unknown = tags.find((tag) => !ours.some((pv) => tagOf(pv) === tag));
  if (unknown) {
    throw (
      inventory?.silent[0]?.failure ??
      invalid(
        `no PV that Stowage may delete has a volume with owner tag ${unknown}`,
        "Take the tag from stowage audit.",
      )
    );
  }
  const chosen = new Set([...named, ...ours.filter((pv) => tags.includes(tagOf(pv)))]);
  return mapLimited(chosen, PARALLEL_READS, async (pv) => {
    const outcome = await outcomeOf(accept(view, pv, named.includes(pv)));
    const result = isFailure(outcome)
      ? { code: "refused", ...failed(asCallers(outcome)) }
      : { code: "accepted", ...ok(outcome) };
    return { group: "Acceptance", subject: pv.name, ...result, facts: { pv: pv.name, volumeId: pv.volumeId } };
  });
}

async function accept(view: ClusterView, pv: ManagedPV, isNamed: boolean): Promise<string> {
  await takeOwnership({ cluster: view, backends: view.backends }, pv, view.task);
  const annotations = provenanceAnnotations({ acceptedBy: view.ownerTag, boundUid: isNamed ? pv.uid : undefined });
  await view.pvs.edit(pv, { annotations, unconditional: true }, {});
  const accepted = `volume ${pv.volumeId} is now this cluster's`;
  const needsClaim = !isNamed && isUnboundCopy(pv) && pv.details.phase !== "Bound";
  if (needsClaim) return `${accepted}, and is kept until a claim has bound this PV`;
  return shouldDelete(view, pv) ? `${accepted}, and is destroyed as soon as nothing uses it` : accepted;
}
