// The changes to other objects that can end a claim's wait.
import { TOPICS } from "../../cluster/topics.ts";
import { keyOf } from "../../kube/objects.ts";
import { CLAIMS, SNAPSHOTS } from "../../kube/resources.ts";
import { sourceKey, sourceKeyOf } from "../../records/claim.ts";
import { looksCopied } from "../../records/provenance.ts";
import { claimKeyOf } from "../../records/pv.ts";
import type { Context, Worker } from "../controller.ts";

export function watchForClaims({ cluster, leader: { signal } }: Context, { queue, review, reviewAll }: Worker): void {
  const sourceChanged = (key: string | undefined): void => queue.wakeDependents(TOPICS.source(key));
  // Finalizers are not compared, so that our own on a source does not cut a back-off short.
  const differ = <T>(after: T | undefined, before: T | undefined, ...fields: (keyof T)[]): boolean =>
    fields.some((field) => after?.[field] !== before?.[field]);

  cluster.classes.subscribe(signal, reviewAll);
  cluster.attributesApi.subscribe(signal, reviewAll);
  cluster.pvs.subscribe(signal, (name, after, before) => {
    const details = (after ?? before)?.details;
    review(details && claimKeyOf(details));
    const reserved = (after?.reservation ?? before?.reservation)?.claim;
    const isMadeForClaim =
      name === `pvc-${reserved?.uid}` && details?.ours && (!after || !looksCopied(after.uid, details.provenance));
    if (!reserved || isMadeForClaim) return;
    queue.wakeDependents(TOPICS.reservation(keyOf(reserved)));
    review(keyOf(reserved));
  });
  cluster.claims.subscribe(signal, (key, after, before) => {
    if (differ(after, before, "uid", "phase", "deleting")) sourceChanged(sourceKey(CLAIMS, key));
  });
  cluster.snapshots.subscribe(signal, (key, after, before) => {
    if (differ(after, before, "uid", "isReady", "deleting")) sourceChanged(sourceKey(SNAPSHOTS, key));
  });
  cluster.contents.subscribe(signal, (_, after, before) => {
    const content = after ?? before;
    if (content && differ(after, before, "uid", "isReady", "deleting", "volumeMode"))
      sourceChanged(sourceKey(SNAPSHOTS, keyOf(content.snapshot)));
  });
  cluster.snapshotApi.subscribe(signal, () => {
    for (const claim of cluster.claims.values()) if (claim.request?.dataSource) sourceChanged(sourceKeyOf(claim));
  });
}
