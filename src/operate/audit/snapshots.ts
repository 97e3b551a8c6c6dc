// Compares the back ends' snapshots with the VolumeSnapshotContents.
import type { Snapshot } from "../../backends/backend.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import type { SnapshotContent } from "../../records/snapshot.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { failed, isFailure, outcomeOf, problem, unchecked, type Entry, type Verdict } from "../../cluster/findings.ts";
import { judgeContent } from "../snapshots.ts";

const GROUP = "Snapshots";

/** The contents are read before and after the back ends, so that work in flight is not taken for a fault. */
export async function auditSnapshots(view: ClusterView, answering: readonly BackendRef[]): Promise<Entry[]> {
  const backendRefs = answering.filter(({ backend }) => !isFailure(view.backendTypeNamed(backend)?.snapshots));
  if (backendRefs.length === 0 || !view.snapshotApi.isServed) return [];
  const unread = view.unread.get(view.contents) ?? view.unread.get(view.snapshots);
  if (unread) return [{ group: GROUP, subject: "all", code: "unread", ...unchecked(unread.message, unread.fix) }];

  const before = [...view.contents.values()].filter(({ driver }) => driver === view.names.csiDriver);
  const list = async (backendRef: BackendRef): Promise<Snapshot[]> =>
    (await (await view.open(backendRef)).snapshots?.list(view.call))?.items ?? [];
  const listings = await Promise.all(backendRefs.map(async (one) => ({ ...one, found: await outcomeOf(list(one)) })));
  await view.contents.load(UNINTERRUPTED);

  const found = new Map(listings.flatMap((one) => (isFailure(one.found) ? [] : one.found)).map((one) => [one.id, one]));
  const contents = [...before, ...view.contents.values()];
  const named = new Set(contents.flatMap(({ handle, attempt, snapshot }) => [handle, attempt && snapshot.uid]));
  const isListed = ({ record }: SnapshotContent): boolean =>
    listings.some((one) => one.endpoint === record?.endpoint && !isFailure(one.found));
  const judge = (content: SnapshotContent): Verdict & { code: string } => {
    const { handle = "", isReady, deleting } = content;
    if (!isReady || deleting || found.has(handle) || !isListed(content)) {
      return { code: "snapshot", ...judgeContent(view, content) };
    }
    return {
      code: "missing-snapshot",
      ...problem(`its snapshot ${handle} is not at the back end`, "It cannot be restored. Delete its VolumeSnapshot."),
    };
  };
  return [
    ...listings.flatMap((one) =>
      isFailure(one.found)
        ? { group: GROUP, subject: view.describe(one), code: "unreachable", ...failed(one.found) }
        : [],
    ),
    ...before
      .filter(({ key, resourceVersion }) => view.contents.get(key)?.resourceVersion === resourceVersion)
      .map((content) => ({ group: GROUP, subject: content.name, ...judge(content) })),
    ...[...found.values()]
      .filter(({ id, owner }) => owner && owner.tag === view.ownerTag && !named.has(id) && !named.has(owner.uid))
      .map(describeOrphan),
  ];
}

function describeOrphan({ id, name, sourceId, bytes }: Snapshot): Entry {
  const fix = `Give it a pre-provisioned VolumeSnapshot with snapshotHandle ${id}. Then restore from that, or delete it with deletionPolicy Delete.`;
  return {
    group: GROUP,
    subject: id,
    code: "orphaned-snapshot",
    ...problem(`this deployment took it of volume ${sourceId}, but no VolumeSnapshotContent has it`, fix),
    facts: { snapshotId: id, name, volumeId: sourceId, bytes },
  };
}
