// Whether a content gives this deployment the right to destroy its snapshot.
import type { Snapshot } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { digest } from "../../base/text.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { checkOwnership, isUnboundCopy } from "../../cluster/ownership.ts";
import { KEYS } from "../../records/keys.ts";
import { isManaged, type PV } from "../../records/pv.ts";
import type { SnapshotContent } from "../../records/snapshot.ts";
import { retainCommand } from "./decide.ts";

/** The owner tag by which an operator can accept a snapshot. One of a replaced driver gets a tag for its cluster. */
export function makerOfSnapshot({ owner, replacedCluster }: Snapshot): string | undefined {
  return owner?.tag ?? (replacedCluster === undefined ? undefined : digest(8, "replaced driver", replacedCluster));
}

/** Why the snapshot may not be this cluster's to destroy, if it may not. */
export function checkSnapshotOwnership(
  cluster: Cluster,
  content: SnapshotContent,
  found: Snapshot,
): Failure | undefined {
  const { copiedMark, id } = found;
  const { names, namespace, ownerTag } = cluster;
  const tag = makerOfSnapshot(found);
  if (content.acceptedBy === ownerTag || (tag && cluster.allowlist?.acceptedTags?.includes(tag))) return undefined;
  // A renamed snapshot looks like someone's copy, unless it is the one whose id this content was given.
  const isRenamed = content.volumeHandle !== undefined && copiedMark?.uid === content.snapshot.uid;
  const owner = found.owner ?? (isRenamed ? copiedMark : undefined);
  if (owner ? cluster.provisionerWithTag(owner.tag) : wasTakenHere(cluster, content, found)) return undefined;

  const maker = owner
    ? `in another cluster (owner tag ${owner.tag}), which may still use it`
    : tag
      ? `by a CSI driver (owner tag ${tag}), of a volume that is not this cluster's`
      : "by someone else";
  const destroyAll = `To destroy it and any other such snapshot whose content is deleted: stowage audit -n ${namespace} --provisioner ${names.provisioner} --accept-tag ${tag}. `;
  return new Failure("NotOwned", `snapshot ${id} was made ${maker}, so it is not deleted`, {
    fix:
      `To keep it: ${retainCommand(content)}. ${tag ? destroyAll : ""}` +
      `To destroy ${tag ? "only this one" : "it"}: kubectl annotate volumesnapshotcontent ${content.name} ${KEYS.acceptedBy}=${ownerTag}`,
  });
}

/** Whether the driver that Stowage has replaced took it in this cluster. */
function wasTakenHere(cluster: Cluster, content: SnapshotContent, found: Snapshot): boolean {
  // Its sidecar named it after the VolumeSnapshot, and only the original content has a volume as its source.
  if (content.volumeHandle !== undefined && found.name.startsWith(`snapshot-${content.snapshot.uid}`)) return true;
  // A driver takes snapshots only of its own cluster's volumes.
  const isOwnVolume = (pv: PV): boolean =>
    isManaged(pv) &&
    pv.details.ours &&
    !pv.details.provenance.isRecordCopied &&
    !isUnboundCopy(pv) &&
    !checkOwnership(cluster, pv, undefined);
  return found.replacedCluster !== undefined && cluster.pvsReferringTo([found.sourceId]).some(isOwnVolume);
}
