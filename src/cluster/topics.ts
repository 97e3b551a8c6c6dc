// What a waiting reconcile can depend on, with `Task.dependsOn`. A change to a topic wakes its dependents at once.
import { isDeepStrictEqual } from "node:util";
import type { Cluster } from "./cluster.ts";

export const TOPICS = {
  allowlist: "allowlist",
  endpoint: (key: string): string => `endpoint/${key}`,
  storageClass: (name = ""): string => `class/${name}`,
  attributesClasses: "attributes-classes",
  secret: (key: string): string => `secret/${key}`,
  node: (name = ""): string => `node/${name}`,
  /** A claim or a VolumeSnapshot that is to be copied, by its `sourceKey`. */
  source: (key = ""): string => `source/${key}`,
  /** The claims that are being restored from any snapshot. */
  restores: "restores",
  /** The groups of Nodes that have the same zone labels. */
  segments: "segments",
  /** The PVs that are reserved for a claim. */
  reservation: (claimKey: string): string => `reservation/${claimKey}`,
  /** The objects that refer to one volume, by one of its references or by its PV's name. */
  references: (volumeIdOrName = ""): string => `references/${volumeIdOrName}`,
} as const;

/** Announces the changes that concern every controller. One that concerns a single controller is in its `watch`. */
export function announceChanges(cluster: Cluster, signal: AbortSignal, announce: (topic: string) => void): void {
  const announceReferences = (...names: (string | undefined)[]): void => {
    for (const name of names.filter(Boolean)) announce(TOPICS.references(name));
  };
  cluster.secrets.subscribe(signal, (key) => announce(TOPICS.secret(key)));
  cluster.classes.subscribe(signal, (name) => announce(TOPICS.storageClass(name)));
  cluster.attributesClasses.subscribe(signal, (_, after, before) => {
    if (after?.uid !== before?.uid) announce(TOPICS.attributesClasses);
  });
  cluster.attributesApi.subscribe(signal, () => announce(TOPICS.attributesClasses));
  cluster.allowlists.subscribe(signal, (_, after, before) => {
    announce(TOPICS.allowlist);
    for (const key of new Set([...(after?.entries.keys() ?? []), ...(before?.entries.keys() ?? [])])) {
      // A new class at an endpoint fixes nothing for the claims that are failing there.
      const [now, earlier] = [after, before].map((one) => ({ ...one?.entries.get(key), classes: [] }));
      if (!isDeepStrictEqual(now, earlier)) announce(TOPICS.endpoint(key));
    }
  });
  cluster.nodes.subscribe(signal, (name, after, before) => {
    const isHeartbeat = isDeepStrictEqual({ ...after, resourceVersion: "" }, { ...before, resourceVersion: "" });
    if (!isHeartbeat) announce(TOPICS.node(name));
  });
  cluster.claims.subscribe(signal, (_, after, before) => {
    if (before?.uid !== after?.uid || before?.volumeName !== after?.volumeName) announceReferences(before?.volumeName);
  });
  cluster.pvs.subscribe(signal, (_, after, before) => {
    if (before && (before.deleting !== after?.deleting || (before.leftDisks && !after.leftDisks)))
      announceReferences(...before.references);
  });
  cluster.attachments.subscribe(signal, (_, after, before) => {
    if (!after) announceReferences(before?.volumeName, before?.record?.volumeId);
  });
}
