// Backups on the real cinder-backup, and the settings of cinder-csi that decide what a volume becomes.
import { randomUUID } from "node:crypto";
import { inject } from "vitest";
import { PATIENCE } from "../support/openstack/servers.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { forever } from "../support/proxy.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { contentOf, driverOf, fromSnapshot, requestSnapshot, snapshotClass, whenReady } from "../support/snapshots.ts";
import { report } from "../support/tools.ts";
import { backUp, expire, savedContent } from "../support/velero.ts";
import { until } from "../support/wait.ts";

const CLUSTER_KEY = "cinder.csi.openstack.org/cluster";
const backupClass = (rig, parameters) => snapshotClass(rig, "Delete", { type: "backup", ...parameters });
const requestBackup = async (rig, claim, parameters) =>
  requestSnapshot(rig, claim, { snapshots: await backupClass(rig, parameters) });
const idsOf = (items) => items.map(({ id }) => id);
const isPost = (call, what) => call.method === "POST" && call.path.endsWith(what);

/** Kills the controller once Cinder has accepted the next such request, whose reply it never gets. */
async function crashAfter(rig, what, begin) {
  let hasCome;
  const accepted = new Promise((resolve) => {
    rig.storage.intercept(
      (call) => !hasCome && isPost(call, what) && (hasCome = true) && { after: () => (resolve(), forever()) },
    );
  });
  const begun = await begin();
  await accepted;
  await rig.stowage.kill();
  return begun;
}

scenario("a backup outlives its volume, and restores twice at once into another zone", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder", env: { CLUSTER_NAME: "prod" } });
  const { claim, pv } = await rig.provision();
  const { snapshot, handle } = await whenReady(rig, await requestBackup(rig, claim), PATIENCE);
  expect([idsOf(await rig.sim.backups()), await rig.sim.snapshots()]).toEqual([[handle], []]);
  await rig.delete(claim);
  await rig.gone(pv, PATIENCE);

  const parameters = { availability: "az2", appendVolumeMetadata: '{"team": "a"}' };
  const storageClassName = (await rig.putClass({ name: unique("far"), parameters })).metadata.name;
  const copies = await Promise.all(
    ["1Gi", "2Gi"].map((size) => rig.claim({ size, storageClassName, ...fromSnapshot(snapshot) })),
  );
  for (const [index, copy] of copies.entries()) {
    const volume = await rig.sim.volume(volumeIdOf(await rig.bound(copy, PATIENCE)));
    expect(volume).toMatchObject({ status: "available", size: index + 1, availability_zone: "az2" });
    expect(volume.metadata).toMatchObject({
      team: "a",
      [CLUSTER_KEY]: "prod",
      src_backup_id: handle,
      "csi.storage.k8s.io/pvc/name": copy.metadata.name,
      "stowage.internal/owner": expect.stringContaining(copy.metadata.uid),
    });
  }
  expect((await report(rig, ["audit"])).withCode("ours")).toHaveLength(2);
  await rig.delete(snapshot);
  await rig.gone(contentOf(snapshot), PATIENCE);
  expect(await rig.sim.backups()).toEqual([]);
});

scenario("a crash after each request makes one backup, and one volume from it", async ({ stage, expect }) => {
  const rig = await deployProxied(inject("cluster"), { backend: "cinder" }, stage);
  const { claim } = await rig.provision();
  const snapshot = await crashAfter(rig, "/snapshots", () => requestBackup(rig, claim));
  await crashAfter(rig, "/backups", () => rig.start());
  await rig.start();
  const { handle } = await whenReady(rig, snapshot, PATIENCE);
  expect([idsOf(await rig.sim.backups()), await rig.sim.snapshots()]).toEqual([[handle], []]);

  // The restore ends while no controller runs, and leaves the volume with its source's mark.
  const copy = await crashAfter(rig, "/volumes", () => rig.claim(fromSnapshot(snapshot)));
  const isRestored = async () =>
    (await rig.sim.volumes()).find(({ name, status }) => name.endsWith(copy.metadata.uid) && status === "available");
  const { id } = await until("the restore", isRestored, PATIENCE);
  expect((await rig.sim.volume(id)).metadata["stowage.internal/owner"]).toContain(claim.metadata.uid);
  await rig.start();
  expect(volumeIdOf(await rig.bound(copy, PATIENCE))).toBe(id);
  expect((await rig.sim.volume(id)).metadata["stowage.internal/owner"]).toContain(copy.metadata.uid);
  await rig.delete(snapshot);
  await rig.gone(contentOf(snapshot), PATIENCE);
});

scenario("a failed backup and a failed restore are explained, and leave nothing", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder" });
  const { claim } = await rig.provision();
  const mendBackup = rig.sim.fault("backup", "fail");
  const failing = await requestBackup(rig, claim);
  await rig.event(failing, "SnapshotCreateFailed", /is in status error: the test made backup fail/, PATIENCE);
  await rig.delete(failing);
  await rig.gone(contentOf(failing), PATIENCE);
  expect([await rig.sim.backups(), await rig.sim.snapshots()]).toEqual([[], []]);
  mendBackup();

  const { snapshot } = await whenReady(rig, await requestBackup(rig, claim), PATIENCE);
  const mendRestore = rig.sim.fault("restore", "fail");
  const copy = await rig.claim(fromSnapshot(snapshot));
  await rig.event(copy, "ProvisioningFailed", /Cinder failed to create the volume/, PATIENCE);
  await rig.delete(copy);
  await rig.gone(copy, PATIENCE);
  mendRestore();
  expect(await rig.sim.volumes()).toHaveLength(1);
  await rig.delete(snapshot);
  await rig.gone(contentOf(snapshot), PATIENCE);
});

scenario("a class that Stowage may not read gives no snapshot in place of a backup", async ({ stage, expect }) => {
  const isOther = ({ resources }) => !resources.includes("volumesnapshotclasses");
  const rbac = (objects) => objects.map((one) => (one.rules ? { ...one, rules: one.rules.filter(isOther) } : one));
  const rig = await stage({ backend: "cinder", rbac });
  const snapshot = await requestBackup(rig, (await rig.provision()).claim);
  await rig.event(snapshot, "SnapshotCreateFailed", /missing permission to get volumesnapshotclasses/, PATIENCE);
  expect([await rig.sim.snapshots(), await rig.sim.backups()]).toEqual([[], []]);
  await rig.delete(snapshot);
  await rig.gone(contentOf(snapshot), PATIENCE);
});

scenario("a zone with no backup service is named, and is tried only once", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder" });
  const { claim, pv } = await rig.provision();
  const snapshot = await requestBackup(rig, claim, { availability: "az2" });
  await rig.event(snapshot, "SnapshotCreateFailed", /runs no cinder-backup in that zone/, PATIENCE);
  await rig.delete(snapshot);
  await rig.gone(contentOf(snapshot), PATIENCE);
  expect(await rig.sim.backups()).toHaveLength(1);
  // What Cinder has left wrong must not stop other claims, whose polls list the damaged volume too.
  expect(await rig.sim.volume(volumeIdOf(pv))).toMatchObject({ status: null });
  await rig.provision();
  const { problems } = await report(rig, ["audit"]);
  expect(problems.map(({ subject }) => subject)).toContain(volumeIdOf(pv));
  rig.expected.retained.push(...(await rig.sim.snapshots()).map(({ id }) => id));
});

scenario("what Velero had cinder-csi take expires, after at most one acceptance", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder" });
  const [{ claim, pv }, theirs] = await Promise.all([rig.provision(), rig.sim.plant()]);
  const take = async (volume_id) => {
    const snapshot = { volume_id, name: `snapshot-${randomUUID()}`, metadata: { [CLUSTER_KEY]: "kubernetes" } };
    const { id } = (await rig.sim.member.volume("POST", "/snapshots", { snapshot })).snapshot;
    return savedContent(driverOf(rig), id);
  };
  await rig.gone(await expire(rig, await take(volumeIdOf(pv))), PATIENCE);
  expect(await rig.sim.snapshots()).toEqual([]);

  const waiting = await expire(rig, await take(theirs.id));
  const { message } = await rig.event(waiting, "SnapshotDeleteFailed", /of a volume that is not this cluster's/);
  await report(rig, ["audit", "--accept-tag", /--accept-tag (\w+)/.exec(message)[1]]);
  await rig.gone(waiting, PATIENCE);

  const saved = await backUp(rig, claim, { snapshots: await backupClass(rig), how: PATIENCE });
  expect((await report(rig, ["audit"])).withCode("backup")).toMatchObject([{ status: "ok" }]);
  await rig.gone(await expire(rig, saved), PATIENCE);
  expect([await rig.sim.backups(), await rig.sim.snapshots()]).toEqual([[], []]);
});

scenario("a claim's affinity reaches Cinder's scheduler, by name or by id", async ({ stage, expect }) => {
  const rig = await deployProxied(inject("cluster"), { backend: "cinder" }, stage);
  const [near, far] = await Promise.all([rig.sim.plant({ name: "near" }), rig.sim.plant({ availability_zone: "az2" })]);
  const [affinity, antiAffinity] = ["affinity", "anti-affinity"].map((key) => `cinder.csi.openstack.org/${key}`);
  const claim = await rig.claim({
    metadata: { annotations: { [affinity]: "nowhere", [antiAffinity]: ` ${far.id.toUpperCase()},` } },
  });
  await rig.event(claim, "ProvisioningFailed", /names volume "nowhere", but the project has none/);
  await rig.patch(claim, { metadata: { annotations: { [affinity]: "near" } } });
  await rig.bound(claim, PATIENCE);
  const { body } = rig.storage.calls.find((call) => isPost(call, "/volumes"));
  expect(JSON.parse(body)["OS-SCH-HNT:scheduler_hints"]).toEqual({ same_host: [near.id], different_host: [far.id] });
});

scenario("a class that picks its cloud by a Secret, as cinder-csi's do, is served", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder", secret: false, storageClass: false });
  const conf = rig.descriptor.credentials(rig.sim)["cloud.conf"];
  const clouds =
    conf.replace("Global", 'Global "south"').replace("RegionOne", "none") + conf.replace("Global", 'Global "north"');
  await rig.putSecret({ name: "cloud-config", data: { "cloud.conf": clouds } });
  await rig.putSecret({ name: "north", type: "Opaque", data: { cloud: "north\n" } });
  const keys = ["provisioner", "controller-publish", "node-stage", "node-publish"].flatMap((call) => [
    [`csi.storage.k8s.io/${call}-secret-name`, "north"],
    [`csi.storage.k8s.io/${call}-secret-namespace`, rig.namespace],
  ]);
  await rig.putClass({
    parameters: { secretName: undefined, secretNamespace: undefined, ...Object.fromEntries(keys) },
  });
  const { pv } = await rig.provision();
  expect(idsOf(await rig.sim.volumes())).toEqual([volumeIdOf(pv)]);
});
