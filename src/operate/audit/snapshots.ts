// Compares the back ends' snapshots with the VolumeSnapshotContents, and with those that Velero's backups rely on.
import type { V1ConfigMap } from "@kubernetes/client-node";
import type { Snapshot } from "../../backends/backend.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import type { Failure } from "../../base/failure.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import {
  failed,
  isFailure,
  note,
  ok,
  outcomeOf,
  problem,
  unchecked,
  type Entry,
  type Verdict,
} from "../../cluster/findings.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { listAll } from "../../cluster/view.ts";
import { CONFIG_MAPS } from "../../kube/resources.ts";
import { keptSnapshotsPrefix, readKeptSnapshots, type KeptSnapshot } from "../../records/kept-snapshots.ts";
import type { SnapshotContent } from "../../records/snapshot.ts";
import { judgeContent } from "../snapshots.ts";

const GROUP = "Snapshots";

type Judgement = Verdict & { code: string };

export interface SnapshotListing extends BackendRef {
  found: Snapshot[] | Failure;
}

export function listSnapshots(view: ClusterView, backendRefs: readonly BackendRef[]): Promise<SnapshotListing[]> {
  const list = async (backendRef: BackendRef): Promise<Snapshot[]> =>
    (await (await view.open(backendRef)).snapshots?.list(view.call))?.items ?? [];
  const able = backendRefs.filter(({ backend }) => !isFailure(view.backendTypeNamed(backend)?.snapshots));
  return Promise.all(able.map(async (one) => ({ ...one, found: await outcomeOf(list(one)) })));
}

export function snapshotsIn(listings: readonly SnapshotListing[]): Snapshot[] {
  return listings.flatMap(({ found }) => (isFailure(found) ? [] : found));
}

/** The cluster is read before and after the back ends, so that work in flight is not taken for a fault. */
export async function auditSnapshots(view: ClusterView, answering: readonly BackendRef[]): Promise<Entry[]> {
  if (!view.snapshotApi.isServed) return [];
  const unread = view.unread.get(view.contents) ?? view.unread.get(view.snapshots);
  const [before, keptBefore] = [[...view.contents.values()], await readKept(view)];
  const listings = await listSnapshots(view, answering);
  if (listings.length === 0) return [];
  if (unread) return [{ group: GROUP, subject: "all", code: "unread", ...unchecked(unread.message, unread.fix) }];
  await view.contents.load(UNINTERRUPTED);
  const kept = await readKept(view);

  const found = new Map(snapshotsIn(listings).map((one) => [one.id, one]));
  const contents = [...before, ...view.contents.values()];
  const named = new Set(contents.flatMap(({ handle, attempt, snapshot }) => [handle, attempt && snapshot.uid]));
  const listed = new Set(listings.flatMap((one) => (isFailure(one.found) ? [] : one.endpoint)));
  // A replaced driver's content may not say where its snapshot is, and then every back end has to have answered.
  const isWhole = answering.length === view.backendRefs.length && listings.every((one) => listed.has(one.endpoint));
  const isMissing = (handle: string, endpoint: string | undefined): boolean =>
    !found.has(handle) && (endpoint === undefined ? isWhole : listed.has(endpoint));
  const judge = (content: SnapshotContent): Judgement => {
    const { handle = "", isReady, deleting, record } = content;
    if (isReady && !deleting && isMissing(handle, record?.endpoint)) return judgeMissing(content, kept.has(handle));
    return { code: "snapshot", ...judgeContent(view, content) };
  };
  return [
    ...listings.flatMap((one) =>
      isFailure(one.found)
        ? { group: GROUP, subject: view.describe(one), code: "unreachable", ...failed(one.found) }
        : [],
    ),
    ...before
      .filter(({ driver }) => driver === view.names.csiDriver)
      .filter(({ key, resourceVersion }) => view.contents.get(key)?.resourceVersion === resourceVersion)
      .map((content) => ({ group: GROUP, subject: content.name, ...judge(content) })),
    ...[...kept.values()]
      .filter(({ handle, endpoint }) => keptBefore.has(handle) && listed.has(endpoint))
      .map((one) => describeKept(one, found.get(one.handle))),
    ...[...found.values()]
      .filter(({ id, owner }) => owner && owner.tag === view.ownerTag && !named.has(id) && !named.has(owner.uid))
      .filter(({ id }) => !kept.has(id))
      .map(describeOrphan),
  ];
}

/** By handle. */
async function readKept({ client, names, namespace }: ClusterView): Promise<Map<string, KeptSnapshot>> {
  const configMaps = await listAll<V1ConfigMap>(client, { resource: CONFIG_MAPS, namespace });
  const own = configMaps.filter(({ metadata }) => metadata.name.startsWith(keptSnapshotsPrefix(names)));
  return new Map(own.flatMap(readKeptSnapshots).map((one) => [one.handle, one]));
}

function judgeMissing({ name, handle, snapshot, velero }: SnapshotContent, isStillKept: boolean): Judgement {
  if (velero.restore && !isStillKept) {
    const remove = `kubectl -n ${snapshot.namespace} delete --ignore-not-found volumesnapshot ${snapshot.name}; kubectl delete volumesnapshotcontent ${name}`;
    const detail = `Velero's restore ${velero.restore} has left it behind, and the snapshot of backup ${velero.backup} has gone since`;
    return { code: "expired-snapshot", ...note(detail, `Nothing needs it: ${remove}`) };
  }
  return {
    code: "missing-snapshot",
    ...problem(
      `its snapshot ${handle} is not at the back end`,
      "Check that the Secret still leads to the back end that took it. If the snapshot is really gone, delete its VolumeSnapshot.",
    ),
  };
}

function describeKept({ handle, backup }: KeptSnapshot, snapshot: Snapshot | undefined): Entry {
  const about = { group: GROUP, subject: handle, facts: { snapshotId: handle, backup } };
  const what = `Velero's backup ${backup}`;
  if (snapshot?.fault)
    return {
      ...about,
      code: "backup",
      ...problem(`${what} needs it, but ${snapshot.fault.message}`, snapshot.fault.fix),
    };
  if (snapshot) return { ...about, code: "backup", ...ok(`${what} keeps it`) };
  const fix = `That backup cannot restore this volume, so take a new one. Once it is not needed: velero backup delete ${backup}`;
  return { ...about, code: "missing-snapshot", ...problem(`${what} needs it, but it is not at the back end`, fix) };
}

/** Only policy Retain lets a content go without its snapshot, and backup tools choose that on purpose. */
function describeOrphan({ id, name, sourceId, bytes }: Snapshot): Entry {
  const detail = `this deployment took it of volume ${sourceId}, and no VolumeSnapshotContent has it now. A backup tool may still rely on it`;
  return {
    group: GROUP,
    subject: id,
    code: "orphaned-snapshot",
    ...note(detail, `To use it, give it a pre-provisioned VolumeSnapshot with snapshotHandle ${id}.`),
    facts: { snapshotId: id, name, volumeId: sourceId, bytes },
  };
}
