// The one answer to "who uses this volume or snapshot?". Every delete, unplug and tool asks here, so that they agree.
// The answer comes from the caches. Before a step that cannot be undone, refresh the objects that it depends on.
import type { Volume } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import { keyOf } from "../kube/objects.ts";
import { CLAIMS, SNAPSHOTS } from "../kube/resources.ts";
import type { Attachment } from "../records/attachment.ts";
import { pvNameFor, sourceKey, sourceKeyOf, type Claim } from "../records/claim.ts";
import type { Node } from "../records/node.ts";
import { claimKeyOf, importedPVName, type PV } from "../records/pv.ts";
import { referencesTo } from "../records/references.ts";
import type { SnapshotContent } from "../records/snapshot.ts";
import type { Cluster } from "./cluster.ts";
import { keptUntil } from "./keeping.ts";
import { decideSource } from "./sources.ts";

/** No message names more. */
const NAMED_COPIES = 5;

/** A volume or a snapshot, by all the names that the caller knows. A cached `PV` is one too. */
export interface Identity {
  /** Ids, paths, iSCSI targets and Gluster volumes, as records/references.ts spells them. */
  references: readonly string[];
  /** The names of PVs that stand for it, or that would if they existed. */
  pvNames?: readonly string[];
}

export interface Users {
  /** The references that were asked about, with those that its PVs add. */
  references: readonly string[];
  /** Whoever made them. */
  pvs: readonly PV[];
  /** Those whose `volumeName` is one of its PVs, or a PV that it has lost. */
  claims: readonly Claim[];
  /** Through any of its PVs or by their own record, including those that are being deleted. */
  attachments: readonly Attachment[];
  /** Those that list it in `volumesInUse`, except those that an administrator has declared shut down. */
  nodes: readonly Node[];
  /** Those whose snapshot it is. An oVirt snapshot is a disk, so a PV and a content can name the same thing. */
  contents: readonly SnapshotContent[];
  /** The contents of snapshots that are being taken of it, or that the back end keeps as a part of it. */
  snapshots: readonly SnapshotContent[];
  /** The first few claims that are being cloned or restored from it. */
  copies: readonly Claim[];
  /** The PVs that record a move from it or to it, for as long as the claim may end up on it. */
  moves: readonly PV[];
  /** The end of the time for which it outlasts a deleted claim, if that has yet to come. */
  keptUntil?: Date;
}

/** The identity of a volume that the back end has just shown, together with any other names that are known for it. */
export function identify(volume: Volume, references: readonly string[] = []): Identity {
  return {
    references: [...references, ...referencesTo(volume)],
    pvNames: [importedPVName(volume.id), ...(volume.owner ? [pvNameFor(volume.owner)] : [])],
  };
}

export function usersOf(cluster: Cluster, identity: Identity): Users {
  // One PV can name a disk by its path and its id, and so links the PVs and Nodes that know only one of the two.
  const linked = cluster.pvsReferringTo(identity.references).flatMap((pv) => pv.references);
  const references = unique([...identity.references, ...linked]);
  const pvs = cluster.pvsReferringTo(references);
  // A PV that has one of those names and another volume is not this volume's.
  const lost = (identity.pvNames ?? []).filter((name) => !cluster.pvs.get(name));
  const pvNames = pvs.map(({ name }) => name);
  const contents = references.flatMap(cluster.contentsWithHandle);
  const sources = [
    ...pvs.flatMap(({ details }) => (details?.claim ? sourceKey(CLAIMS, claimKeyOf(details) ?? "") : [])),
    ...contents.map(({ snapshot }) => sourceKey(SNAPSHOTS, keyOf(snapshot))),
  ];
  const listing = [...pvNames, ...references].flatMap((name) => cluster.nodesListing(name.toLowerCase()));
  return {
    references,
    pvs,
    claims: [...pvNames, ...lost].flatMap(cluster.claimsNaming),
    attachments: unique([...pvNames.flatMap(cluster.attachmentsOfPV), ...references.flatMap(cluster.attachmentsOfId)]),
    nodes: unique(listing).filter(({ outOfService }) => !outOfService),
    contents,
    snapshots: references.flatMap(cluster.contentsOfVolume).filter((content) => needsSource(cluster, content, pvs)),
    copies: unique(sources).flatMap((source) => unfinishedCopies(cluster, source)),
    moves: unique(pvNames.flatMap(cluster.movesOf)).filter(({ name, move }) =>
      move?.phase === "undoing" ? pvNames.includes(name) : move?.phase !== "switched",
    ),
    keptUntil: pvs.flatMap((pv) => keptUntil(pv) ?? []).toSorted((one, other) => +other - +one)[0],
  };
}

/** Whether anything at all in the cluster refers to it. */
export function isUsed({ pvs, claims, attachments, nodes, contents, snapshots, copies }: Users): boolean {
  return [pvs, claims, attachments, nodes, contents, snapshots, copies].some(({ length }) => length > 0);
}

/**
 * The first few claims that may be reading a claim or a VolumeSnapshot, given by its `sourceKey`, or are about to. This
 * is asked at each change to one of them, so judging them all would take quadratic time.
 */
export function unfinishedCopies(cluster: Cluster, source: string): Claim[] {
  const copies: Claim[] = [];
  for (const claim of cluster.claimsCopying(source)) {
    const isUnfinished = !cluster.pvs.get(pvNameFor(claim)) && (claim.intent || mayBeginCopy(cluster, claim));
    if (isUnfinished && copies.push(claim) === NAMED_COPIES) break;
  }
  return copies;
}

/** Calls the listener with a source's `sourceKey` whenever its unfinished copies may have changed. */
export function onCopyChanged(cluster: Cluster, signal: AbortSignal, listener: (source: string) => void): void {
  const changed = (claim: Claim | undefined): void => {
    const source = claim && sourceKeyOf(claim);
    if (source) listener(source);
  };
  cluster.claims.subscribe(signal, (_key, _after, before) => changed(before));
  cluster.pvs.subscribe(signal, (_, after, before) => {
    if (after?.details && !before) changed(cluster.claims.get(claimKeyOf(after.details) ?? ""));
  });
}

function mayBeginCopy(cluster: Cluster, claim: Claim): boolean {
  const config = cluster.ownClassOf(claim)?.config;
  if (!claim.assigned || claim.deleting || claim.volumeName || !claim.request) return false;
  if (!config || config instanceof Failure) return false;
  return !(decideSource(cluster, claim, claim.request, config.backendType) instanceof Failure);
}

function needsSource(cluster: Cluster, { attempt, handle, record }: SnapshotContent, pvs: readonly PV[]): boolean {
  // A replaced driver's content has no record, and its snapshot is on the back end of its volume's PV.
  const backend = record?.backend ?? pvs.find(({ details }) => details?.record)?.details?.record?.backend;
  const traits = cluster.backendTypeNamed(backend ?? "")?.snapshots;
  const isDependent = !record?.isBackup && !(traits instanceof Failure) && Boolean(traits?.dependOnSource);
  return attempt !== undefined || (handle !== undefined && isDependent);
}

function unique<T>(items: readonly T[]): T[] {
  return [...new Set(items)];
}
