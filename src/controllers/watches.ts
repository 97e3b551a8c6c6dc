import { isDeepStrictEqual } from "node:util";
import { CHAP_SECRET_TYPE, volumeIdOfChapSecret } from "../access/chap.ts";
import { sleep } from "../base/async.ts";
import type { CredentialStore } from "../cluster/credentials.ts";
import type { Peers } from "../cluster/peers.ts";
import { TOPICS } from "../cluster/topics.ts";
import { keyOf } from "../kube/objects.ts";
import type { WorkQueue } from "../kube/work-queue.ts";
import { pvNameFor } from "../records/claim.ts";
import { looksCopied } from "../records/provenance.ts";
import { claimKeyOf } from "../records/pv.ts";
import { AttachmentCheck } from "./attach/check.ts";
import { AttachController } from "./attach/controller.ts";
import { LeftDiskController } from "./attach/left-disks.ts";
import { CapacityController } from "./capacity/controller.ts";
import { startWorker, type Context } from "./controller.ts";
import { LateCreates } from "./late-creates.ts";
import { FailoverController } from "./node/controller.ts";
import { Zones } from "./node/zones.ts";
import { ProvisionController } from "./provision/controller.ts";
import { NameMismatchController } from "./provision/name-mismatch.ts";
import { cloneSources, restoreSources, SourceController } from "./provision/source-protection.ts";
import { ResizeController } from "./resize/controller.ts";
import { SnapshotController } from "./snapshot/controller.ts";
import { IscsiSnapshotController } from "./snapshot/iscsi.ts";
import { watchCopies } from "./snapshot/watches.ts";
import { BindingController } from "./volume/bindings.ts";
import { VolumeController } from "./volume/controller.ts";

const ALLOWLIST_RETRY_MS = 2_000;

/** Starts every controller, and tells each of the changes to other objects that concern it. */
export function startWorkers(context: Context, peers: Peers, credentials: CredentialStore): Record<string, WorkQueue> {
  const { cluster, allowlist, leader } = context;
  const keepAllowlist = (): void => {
    // A failure here is reported on the first claim or PV that needs the entry.
    const retry = (): void => void sleep(ALLOWLIST_RETRY_MS, leader.signal).then(keepAllowlist, () => undefined);
    Promise.all([allowlist.sync(), allowlist.noteRevocations()]).catch(retry);
  };
  keepAllowlist();
  const lateCreates = new LateCreates(context);
  void lateCreates.run();
  new AttachmentCheck(context).start();

  const zones = new Zones(context);
  const workers = {
    claims: startWorker(context, new ProvisionController(context, lateCreates, zones)),
    volumes: startWorker(context, new VolumeController(context)),
    bindings: startWorker(context, new BindingController(context)),
    attachments: startWorker(context, new AttachController(context)),
    "left-disks": startWorker(context, new LeftDiskController(context)),
    expansions: startWorker(context, new ResizeController(context)),
    mismatches: startWorker(context, new NameMismatchController(context, peers)),
    zones: startWorker(context, zones),
    snapshots: startWorker(context, new SnapshotController(context, lateCreates)),
    "iscsi-snapshots": startWorker(context, new IscsiSnapshotController(context)),
    "clone-sources": startWorker(context, new SourceController(context, cloneSources(cluster))),
    "restore-sources": startWorker(context, new SourceController(context, restoreSources(cluster))),
    ...(context.storageCapacity && { capacity: startWorker(context, new CapacityController(context, zones)) }),
    ...(context.failover && { nodes: startWorker(context, new FailoverController(context)) }),
  };
  const announce = (topic: string): void => Object.values(workers).forEach(({ queue }) => queue.wakeDependents(topic));
  const announceReferences = (...names: (string | undefined)[]): void => {
    for (const name of names.filter(Boolean)) {
      workers.volumes.queue.wakeDependents(TOPICS.references(name));
      workers.attachments.queue.wakeDependents(TOPICS.references(name));
      workers["left-disks"].queue.wakeDependents(TOPICS.references(name));
    }
  };

  zones.on.outdated = workers.zones.reviewAll;
  zones.on.moved = () => announce(TOPICS.segments);
  watchCopies(context, workers);
  credentials.onForeignChange = (key) => announce(TOPICS.secret(key));
  cluster.secrets.subscribe(leader.signal, (key, after, before) => {
    if ((after ?? before)?.type !== CHAP_SECRET_TYPE) {
      announce(TOPICS.secret(key));
      if (!before) workers.mismatches.reviewAll();
    } else if (before && !after) {
      for (const { key: pv } of cluster.pvsReferringTo([volumeIdOfChapSecret(before.name) ?? ""]))
        workers.volumes.review(pv);
    }
  });
  cluster.classes.subscribe(leader.signal, (name) => {
    keepAllowlist();
    announce(TOPICS.storageClass(name));
    workers.claims.reviewAll();
    workers.mismatches.reviewAll();
  });
  cluster.allowlists.subscribe(leader.signal, (_, after, before) => {
    keepAllowlist();
    announce(TOPICS.allowlist);
    workers.zones.reviewAll();
    for (const key of new Set([...(after?.entries.keys() ?? []), ...(before?.entries.keys() ?? [])])) {
      // A new class at an endpoint fixes nothing for the claims that are failing there.
      const [now, earlier] = [after, before].map((one) => ({ ...one?.entries.get(key), classes: [] }));
      if (!isDeepStrictEqual(now, earlier)) announce(TOPICS.endpoint(key));
    }
  });
  cluster.leases.subscribe(leader.signal, (key, after, before) => {
    if (key === cluster.lease?.key && after?.uid !== before?.uid) keepAllowlist();
  });
  cluster.nodes.subscribe(leader.signal, (name, after, before) => {
    const changed = !isDeepStrictEqual({ ...after, resourceVersion: "" }, { ...before, resourceVersion: "" });
    if (changed) announce(TOPICS.node(name));
  });
  cluster.claims.subscribe(leader.signal, (_, after, before) => {
    if (!before || (before.uid === after?.uid && before.volumeName === after.volumeName)) return;
    // A PV can show as Released before this cache shows that its claim has gone or has bound elsewhere.
    for (const name of [before.volumeName, pvNameFor(before)]) workers.volumes.review(name);
    announceReferences(before.volumeName);
  });
  cluster.pvs.subscribe(leader.signal, (name, after, before) => {
    const details = (after ?? before)?.details;
    const claimKey = details && claimKeyOf(details);
    workers.claims.review(claimKey);
    workers.expansions.review(claimKey);
    if (before && before.deleting !== after?.deleting) announceReferences(...before.references);
    if (before?.leftDisks && !after?.leftDisks) announceReferences(...before.references);
    const reserved = after?.reservation ?? before?.reservation;
    const isOwnPV =
      name === `pvc-${reserved?.claim.uid}` && details?.ours && (!after || !looksCopied(after.uid, details.provenance));
    if (reserved && !isOwnPV) {
      workers.claims.queue.wakeDependents(TOPICS.reservation(keyOf(reserved.claim)));
      workers.claims.review(keyOf(reserved.claim));
    }
    if (!before) workers.attachments.queue.wakeDependents(TOPICS.references(name));
  });
  cluster.attachments.subscribe(leader.signal, (_, after, before) => {
    workers.nodes?.review((after ?? before)?.nodeName);
    if (after?.record && !before?.record) {
      workers["left-disks"].queue.wakeDependents(TOPICS.references(after.record.volumeId));
    }
    if (after?.lastFailure && !before?.lastFailure) workers.volumes.review(after.volumeName);
    if (after || !before) return;
    announceReferences(before.volumeName, before.record?.volumeId);
    workers.volumes.review(before.volumeName);
  });

  return Object.fromEntries(Object.entries(workers).map(([name, { queue }]) => [name, queue]));
}
