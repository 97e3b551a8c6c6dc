// Velero's whole cycle on the simulators. test/openstack/backups.test.ts has it with Cinder's backups.
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";
import {
  contentOf,
  driverOf,
  preProvision,
  requestSnapshot,
  snapshotClass,
  takeSnapshot,
} from "../support/snapshots.ts";
import { report } from "../support/tools.ts";
import { backUp, expire, moveData, restoreFrom, savedContent } from "../support/velero.ts";

useOwnControlPlane(startSnapshotController);

const handles = async ({ sim }) => (await sim.snapshots()).map(({ id }) => id);

for (const backend of ["ovirt", "vsphere"]) {
  scenario(`${backend}: a backup is no finding, restores, and expires after its restore`, async ({ stage, expect }) => {
    const rig = await stage({ backend });
    const { claim } = await rig.provision();
    const saved = await backUp(rig, claim);
    await moveData(rig, claim);
    expect(await handles(rig)).toEqual([saved.status.snapshotHandle]);
    const healthy = await report(rig, ["audit"]);
    expect(healthy.entries.filter(({ group }) => group === "Snapshots")).toMatchObject([
      { code: "backup", status: "ok", facts: { backup: saved.metadata.labels["velero.io/backup-name"] } },
    ]);
    expect(healthy.problems).toEqual([]);

    const restored = await restoreFrom(rig, saved);
    await rig.bound(restored.claim);
    await rig.gone(await expire(rig, saved));
    expect(await handles(rig)).toEqual([]);
    const after = await report(rig, ["audit"]);
    expect(after.problems).toEqual([]);
    const [{ fix }] = after.withCode("expired-snapshot");
    expect((await rig.shell(fix.replace("Nothing needs it: ", ""))).code).toBe(0);
    await rig.gone(restored.content);
  });

  scenario(`${backend}: a lost cluster's backups expire after one acceptance`, async ({ stage, expect }) => {
    const lost = await stage({ backend });
    const { claim, pv } = await lost.provision();
    const backups = [await backUp(lost, claim), await backUp(lost, claim)];
    // Without its Lease, this cluster knows nothing of the deployment that made them.
    await lost.stowage.stop();
    await lost.delete(await lost.lease());
    const rig = await stage({ backend, sim: lost.sim });
    rig.expected.retained.push(pv.spec.csi.volumeHandle);
    const [first, second] = backups.map(({ status }) => savedContent(driverOf(rig), status.snapshotHandle));

    const waiting = await expire(rig, first);
    const { message } = await rig.event(waiting, "SnapshotDeleteFailed", /made in another cluster/);
    expect(await handles(rig)).toHaveLength(2);
    const [, tag] = /--accept-tag (\w+)/.exec(message);
    expect((await report(rig, ["audit", "--accept-tag", tag])).withCode("accepted")).toMatchObject([{ subject: tag }]);
    await rig.gone(waiting);
    await rig.gone(await expire(rig, second));
    expect(await handles(rig)).toEqual([]);
    await lost.start();
  });
}

scenario("a backup whose snapshot has been destroyed is a finding, until it expires", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const saved = await backUp(rig, (await rig.provision()).claim);
  await rig.sim.removeBehindBack(saved.status.snapshotHandle);
  expect((await report(rig, ["audit"])).problems).toMatchObject([
    { code: "missing-snapshot", fix: expect.stringContaining("velero backup delete nightly-") },
  ]);
  await rig.gone(await expire(rig, saved));
  expect((await report(rig, ["audit"])).problems).toEqual([]);
});

scenario("a content that someone else has retained keeps its snapshot, and says so", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { snapshot, content, handle } = await takeSnapshot(rig, (await rig.provision()).claim);
  const kept = await preProvision(rig, handle, "Retain");
  await rig.when(kept.snapshot, ({ status }) => status?.readyToUse);
  await rig.delete(snapshot);
  await rig.gone(content);
  await rig.event(kept.content, "SnapshotKept", /has it too, with policy Retain/);
  expect(await handles(rig)).toEqual([handle]);
});

scenario("a snapshot class's unknown parameter is refused by name", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const secret = "csi.storage.k8s.io/snapshotter-secret";
  const parameters = { type: "backup", [`${secret}-name`]: "any", [`${secret}-namespace`]: rig.tenant };
  const snapshots = await snapshotClass(rig, "Delete", parameters);
  const snapshot = await requestSnapshot(rig, (await rig.provision()).claim, { snapshots });
  await rig.event(snapshot, "SnapshotCreateFailed", /parameter "type" is not known to snapshots of the ovirt back end/);
  expect((await report(rig, ["doctor"])).withCode("snapshot-class")).toMatchObject([{ status: "problem" }]);
  expect(await handles(rig)).toEqual([]);
  await rig.patch(snapshots, { parameters: { type: null } });
  await rig.when(contentOf(snapshot), ({ status }) => status.readyToUse);
});
