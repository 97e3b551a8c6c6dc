// One row per volume, from the cluster alone.
import { keptUntil } from "../../cluster/keeping.ts";
import { usersOf } from "../../cluster/users.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { shouldDelete } from "../../controllers/volume/decide.ts";
import { claimKeyOf, isManaged, type ManagedPV } from "../../records/pv.ts";
import { isBeingUndeleted, isOfDeletedClaim } from "../undelete/deleted-claims.ts";

export interface ListFilter {
  namespace?: string;
  className?: string;
  node?: string;
}

export interface Row {
  namespace?: string;
  claim?: string;
  pv: string;
  class?: string;
  bytes: number;
  backend?: string;
  volumeId?: string;
  nodes: string[];
  snapshots: number;
  state: string;
}

export function listVolumes(view: ClusterView, { namespace, className, node }: ListFilter): Row[] {
  view.require(view.claims, view.pvs, view.attachments, view.nodes);
  const order = (row: Row): string => `${row.namespace} ${row.claim} ${row.pv}`;
  return [...view.pvs.values()]
    .filter(isManaged)
    .map((pv) => rowOf(view, pv))
    .filter((row) => (namespace ?? row.namespace) === row.namespace && (className ?? row.class) === row.class)
    .filter((row) => node === undefined || row.nodes.includes(node))
    .toSorted((one, other) => (order(one) < order(other) ? -1 : 1));
}

function rowOf(view: ClusterView, pv: ManagedPV): Row {
  const { claim, className, bytes, record, legacy } = pv.details;
  const { attachments, nodes, references } = usersOf(view, pv);
  const holders = [
    ...attachments.filter(({ attached }) => attached).map(({ nodeName }) => nodeName),
    ...nodes.map(({ name }) => name),
    ...(pv.leftDisks ?? []).map(({ nodeName }) => nodeName),
  ];
  return {
    namespace: claim?.namespace,
    claim: claim?.name,
    pv: pv.name,
    class: className,
    bytes,
    backend: (record ?? legacy)?.backend,
    volumeId: pv.volumeId,
    nodes: [...new Set(holders)].toSorted(),
    snapshots: new Set(references.flatMap(view.contentsOfVolume)).size,
    state: stateOf(view, pv),
  };
}

function stateOf(view: ClusterView, pv: ManagedPV): string {
  const { phase, lastFailure, expansion, attributes } = pv.details;
  const [mover] = view.movesOf(pv.name);
  if (mover?.move && mover.move.phase !== "switched") return "Moving";
  if (mover?.name === pv.name) return "MovedAway";
  if (isOfDeletedClaim(view, pv) && isBeingUndeleted(pv)) return "Undeleting";
  const until = keptUntil(pv);
  if (until) return `Deleted, kept until ${until.toISOString().replace(/\.\d+/, "")}`;
  if (shouldDelete(view, pv)) return lastFailure ? "DeleteFailed" : "Deleting";
  if (isOfDeletedClaim(view, pv)) return "Deleted, retained";
  if (lastFailure) return "NeedsAttention";
  if (expansion ?? view.claims.get(claimKeyOf(pv.details) ?? "")?.resizing) return "Resizing";
  return attributes.modification ? "Modifying" : phase;
}
