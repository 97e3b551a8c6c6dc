import { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { keyOf } from "../../kube/objects.ts";
import { SNAPSHOTS } from "../../kube/resources.ts";
import type { VolumeSnapshot } from "../../records/snapshot.ts";
import type { Context, Controller } from "../controller.ts";
import { about } from "../events.ts";

/** Why a snapshot can never be taken, if it is of one of our PVs that are not CSI PVs. */
export function checkCsiSource(
  cluster: Cluster,
  { namespace, claimName = "", deleting }: VolumeSnapshot,
): Failure | undefined {
  const claim = cluster.claims.get(keyOf({ namespace, name: claimName }));
  const details = cluster.pvs.get(claim?.volumeName ?? "")?.details;
  const refusal = details && !details.csi && cluster.backendTypeNamed(details.record?.backend ?? "")?.snapshots;
  if (deleting || !(refusal instanceof Failure)) return undefined;
  return refusal.with({ fix: `Delete the VolumeSnapshot, which keeps its claim from being deleted. ${refusal.fix}` });
}

/** The snapshot-controller makes no content for such a snapshot, so the reason goes on the VolumeSnapshot itself. */
export class IscsiSnapshotController implements Controller<VolumeSnapshot> {
  readonly cache: Cluster["snapshots"];
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.snapshots;
  }

  needsWork(snapshot: VolumeSnapshot): boolean {
    return checkCsiSource(this.#context.cluster, snapshot) !== undefined;
  }

  async reconcile(snapshot: VolumeSnapshot): Promise<void> {
    const failure = checkCsiSource(this.#context.cluster, snapshot);
    if (failure) throw failure;
  }

  async recordFailure(snapshot: VolumeSnapshot, failure: Failure): Promise<void> {
    this.#context.report.fail([about(SNAPSHOTS, snapshot)], "SnapshotCreateFailed", failure);
  }
}
