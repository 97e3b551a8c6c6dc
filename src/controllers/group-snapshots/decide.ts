import { invalid, type Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import type { GroupContent } from "../../records/group-snapshot.ts";
import { GROUP_CONTENT_FINALIZER } from "../../records/keys.ts";

export type GroupStep =
  | { do: "nothing" }
  | { do: "refuse"; failure: Failure }
  /** Let the content go. Nothing at a back end is changed. */
  | { do: "release" };

export function decideGroup({ names }: Cluster, content: GroupContent): GroupStep {
  if (content.driver !== names.csiDriver) return { do: "nothing" };
  if (!content.deleting) return content.isReady ? { do: "nothing" } : { do: "refuse", failure: noGroups(content) };
  if (!content.finalizers.includes(GROUP_CONTENT_FINALIZER)) return { do: "nothing" };
  if (!content.mayHaveSnapshots || content.policy !== "Delete") return { do: "release" };
  const retain = `kubectl patch volumegroupsnapshotcontent ${content.name} --type=merge -p '{"spec":{"deletionPolicy":"Retain"}}'`;
  const failure = invalid(
    "Stowage did not take this group snapshot, and cannot delete one",
    `Its snapshots stay at the back end until you delete them there. To let the content go: ${retain}`,
  );
  return { do: "refuse", failure };
}

function noGroups({ driver, mayHaveSnapshots }: GroupContent): Failure {
  const instead = mayHaveSnapshots
    ? "Give each of its snapshots a pre-provisioned VolumeSnapshot instead."
    : "Stop or freeze the workload, and take a VolumeSnapshot of each claim.";
  return invalid(
    `driver ${driver} has no group snapshots, because its back ends cannot promise to snapshot several volumes at one instant`,
    `Delete the VolumeGroupSnapshot. ${instead}`,
  );
}
