// An operator's word that this cluster may destroy volumes and snapshots which came from a backup or from another cluster.
import { mapLimited } from "../../base/async.ts";
import { invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import { allowlistName } from "../../cluster/endpoints.ts";
import { isUnboundCopy, makerOf } from "../../cluster/ownership.ts";
import { takeOwnership } from "../../cluster/marks.ts";
import { makerOfSnapshot } from "../../controllers/snapshot/ownership.ts";
import { shouldDelete } from "../../controllers/volume/decide.ts";
import { KEYS } from "../../records/keys.ts";
import { provenanceAnnotations } from "../../records/provenance.ts";
import { isManaged, type ManagedPV } from "../../records/pv.ts";
import { canonicalId } from "../../records/references.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { count, failed, isFailure, ok, outcomeOf, type Entry } from "../../cluster/findings.ts";
import { PARALLEL_READS, requireWholeView, takeInventory } from "./inventory.ts";
import { listSnapshots, snapshotsIn } from "./snapshots.ts";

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
  const snapshots = tags.length > 0 ? snapshotsIn(await listSnapshots(view, view.backendRefs)) : [];
  const snapshotsWith = (tag: string): number => snapshots.filter((one) => makerOfSnapshot(one) === tag).length;
  const unknown = tags.find((tag) => !ours.some((pv) => tagOf(pv) === tag) && snapshotsWith(tag) === 0);
  if (unknown) {
    throw (
      inventory?.silent[0]?.failure ??
      invalid(
        `no PV that Stowage may delete has a volume with owner tag ${unknown}, and no snapshot has that tag`,
        "Take the tag from stowage audit.",
      )
    );
  }
  const chosen = new Set([...named, ...ours.filter((pv) => tags.includes(tagOf(pv)))]);
  const volumes = await mapLimited(chosen, PARALLEL_READS, async (pv) => {
    const outcome = await outcomeOf(accept(view, pv, named.includes(pv)));
    const result = isFailure(outcome)
      ? { code: "refused", ...failed(asCallers(outcome)) }
      : { code: "accepted", ...ok(outcome) };
    return { group: "Acceptance", subject: pv.name, ...result, facts: { pv: pv.name, volumeId: pv.volumeId } };
  });
  const ofSnapshots = tags.filter((tag) => snapshotsWith(tag) > 0);
  if (ofSnapshots.length > 0) await acceptSnapshots(view, ofSnapshots);
  const describe = (tag: string): Entry => {
    const detail = `this cluster now owns ${count(snapshotsWith(tag), "snapshot")}. Each is destroyed only when a content for it is deleted with policy Delete`;
    return { group: "Acceptance", subject: tag, code: "accepted", ...ok(detail), facts: { tag } };
  };
  return [...volumes, ...ofSnapshots.map(describe)];
}

/** A backup tool keeps no content for a snapshot until it expires, so the tags are noted on the allowlist. */
async function acceptSnapshots(view: ClusterView, tags: readonly string[]): Promise<void> {
  const { allowlists, names, namespace } = view;
  const allowlist = await allowlists.fetch({ namespace, name: names.allowlist }, {});
  if (!allowlist)
    throw invalid(`${allowlistName(view)} does not exist yet`, "Start the controller, and run this again.");
  const accepted = [...new Set([...(allowlist.acceptedTags ?? []), ...tags])];
  await allowlists.edit(allowlist, { annotations: { [KEYS.acceptedTags]: accepted.join(",") } }, {});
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
