// The changes to other objects that give a PV work, or can end the wait of its delete.
import { volumeIdOfChapSecret } from "../../access/chap.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { onCopyChanged } from "../../cluster/users.ts";
import { pvNameFor } from "../../records/claim.ts";
import type { Context, Worker } from "../controller.ts";

export function watchForVolumes({ cluster, leader: { signal } }: Context, { queue, review }: Worker): void {
  cluster.secrets.subscribe(signal, (_, after, before) => {
    const volumeId = before && !after && volumeIdOfChapSecret(before.name);
    for (const { key } of volumeId ? cluster.pvsReferringTo([volumeId]) : []) review(key);
  });
  cluster.claims.subscribe(signal, (_, after, before) => {
    if (!before || (before.uid === after?.uid && before.volumeName === after.volumeName)) return;
    // A PV can show as Released before the cache of claims shows that its claim has gone or has bound elsewhere.
    for (const name of [before.volumeName, pvNameFor(before)]) review(name);
  });
  cluster.pvs.subscribe(signal, (_, after, before) => {
    for (const reference of after && !before ? after.references : [])
      queue.wakeDependents(TOPICS.references(reference));
  });
  cluster.attachments.subscribe(signal, (_, after, before) => {
    if (!after || (after.lastFailure && !before?.lastFailure)) review((after ?? before)?.volumeName);
  });
  cluster.contents.subscribe(signal, (_, after, before) => {
    if (!before || after?.attempt || (after && !before.attempt && before.deleting === after.deleting)) return;
    queue.wakeDependents(TOPICS.references(cluster.sourceIdOf(before)));
    if (!after) queue.wakeDependents(TOPICS.references(before.handle));
  });
  onCopyChanged(cluster, signal, (source) => queue.wakeDependents(TOPICS.source(source)));
}
