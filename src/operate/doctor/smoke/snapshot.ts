// The smoke test's snapshot. It has a class of its own, because one of the cluster's might retain it.
import { ok, problem, recorded, secondsSince, type Verdict } from "../../../cluster/findings.ts";
import { keyOf } from "../../../kube/objects.ts";
import { SNAPSHOT_CLASSES, SNAPSHOTS } from "../../../kube/resources.ts";
import type { Claim } from "../../../records/claim.ts";
import { poll } from "../../poll.ts";
import { ALLOW_LONGER, deleteAndWait, type Run } from "./run.ts";

export async function createSnapshot(run: Run, claim: Claim): Promise<void> {
  const { view, name } = run;
  const { client, namespace, names } = view;
  const snapshotClass = { resource: SNAPSHOT_CLASSES, name };
  await client.create(snapshotClass, { metadata: { name }, driver: names.csiDriver, deletionPolicy: "Delete" });
  run.cleanUps.push(() => deleteAndWait(run, snapshotClass));
  const snapshot = { resource: SNAPSHOTS, namespace, name };
  const spec = { volumeSnapshotClassName: name, source: { persistentVolumeClaimName: claim.name } };
  await client.create(snapshot, { metadata: { namespace, name }, spec });
  // The snapshot-controller keeps the VolumeSnapshot until its content, and so the snapshot itself, has gone.
  run.cleanUps.push(() => deleteAndWait(run, snapshot));
}

/** Like `awaitBinding`. */
export async function awaitSnapshot(run: Run, isPatient = false): Promise<Verdict> {
  const { view, name } = run;
  const key = keyOf({ namespace: view.namespace, name });
  view.caller.progress(`Waiting for VolumeSnapshot ${key}`);
  const began = performance.now();
  const verdict = await poll(run, async () => {
    const snapshot = await view.snapshots.fetch({ namespace: view.namespace, name }, {});
    if (snapshot?.isReady) return ok(`VolumeSnapshot ${key} was ready in ${secondsSince(began)}`);
    // The VolumeSnapshot's own error can be a passing conflict in the snapshot-controller, so the content's is read.
    const content = snapshot?.contentName && (await view.contents.fetch({ name: snapshot.contentName }, {}));
    return content && content.error && !isPatient ? recorded(content.error) : undefined;
  });
  const fix = `Check that the cluster runs a snapshot-controller. ${ALLOW_LONGER}`;
  return verdict ?? problem(`VolumeSnapshot ${key} was still not ready after ${secondsSince(began)}`, fix);
}
