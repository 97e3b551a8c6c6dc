// Which snapshots of a content's late creates are wanted.
import type { Snapshot } from "../../backends/backend.ts";
import { SNAPSHOT_ITEMS } from "../../lifecycle/items.ts";
import type { Context } from "../controller.ts";
import { LateCreates } from "../creation/late-creates.ts";

export function watchLateSnapshots({ cluster, leader, shared }: Context): void {
  const { contents, snapshotApi } = cluster;
  const lateCreates = shared(LateCreates);
  lateCreates.register<Snapshot>({
    kind: SNAPSHOT_ITEMS,
    handles: ({ sourceId }) => sourceId !== undefined,
    identify: ({ id }) => ({ references: [id] }),
    recorded(_, { claim: name }) {
      const handle = contents.get(name)?.handle;
      return handle ? [handle] : undefined;
    },
    async mayBeTaken(_, { claim: name }) {
      const content = contents.get(name);
      return !snapshotApi.isReadable || (content !== undefined && !content.handle);
    },
    describe: (id, { claim }) =>
      `snapshot ${id}, which a delayed request made for ${claim} and no content ever recorded`,
    step: "delete-snapshot",
    reasons: { progress: "SnapshotDeleting", failure: "SnapshotDeleteFailed" },
  });
  contents.subscribe(leader.signal, (_, after, before) => {
    const { snapshot, handle } = after ?? before ?? {};
    if (handle || !after) lateCreates.keep(snapshot?.uid ?? "", handle ? [handle] : []);
  });
}
