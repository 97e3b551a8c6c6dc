import { ANY_FS_TYPE } from "../../access/modes.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { keyOf } from "../../kube/objects.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Claim } from "../../records/claim.ts";

/**
 * The file system type of a clone or a restore, which is its source's. The source is still there to ask, because it
 * keeps its finalizer until the copy has a PV.
 */
export function sourceFsType(cluster: Cluster, { namespace, request }: Claim): string {
  const key = keyOf({ namespace, name: request?.dataSource?.name ?? "" });
  const fsType = request?.dataSource?.kind === CLAIMS.kind ? ofClaim(cluster, key) : ofSnapshot(cluster, key);
  return fsType ?? ANY_FS_TYPE;
}

function ofClaim(cluster: Cluster, key: string): string | undefined {
  return cluster.pvs.get(cluster.claims.get(key)?.volumeName ?? "")?.details?.csi?.fsType;
}

/** A content records the type only if Stowage took its snapshot, so for any other the source's PV is asked. */
function ofSnapshot(cluster: Cluster, key: string): string | undefined {
  const content = cluster.contents.get(cluster.snapshots.get(key)?.contentName ?? "");
  if (content?.record?.fsType) return content.record.fsType;
  const [pv, rival] = cluster.pvsReferringTo([(content && cluster.sourceIdOf(content)) ?? ""]);
  return rival ? undefined : pv?.details?.csi?.fsType;
}
