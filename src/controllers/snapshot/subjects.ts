import type { Cluster } from "../../cluster/cluster.ts";
import type { Subject } from "../../kube/events.ts";
import { keyOf } from "../../kube/objects.ts";
import { SNAPSHOT_CONTENTS, SNAPSHOTS } from "../../kube/resources.ts";
import type { SnapshotContent } from "../../records/snapshot.ts";
import { about } from "../events.ts";

/** Events go to the content, and to its VolumeSnapshot while that exists, since that is where the user looks. */
export function subjectsOfContent(cluster: Cluster, content: SnapshotContent): Subject[] {
  const snapshot = cluster.snapshots.get(keyOf(content.snapshot));
  const isBound = snapshot !== undefined && snapshot.uid === (content.snapshot.uid ?? snapshot.uid);
  return [about(SNAPSHOT_CONTENTS, content), ...(isBound ? [about(SNAPSHOTS, snapshot)] : [])];
}
