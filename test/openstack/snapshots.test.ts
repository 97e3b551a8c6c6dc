// Snapshots, clones, zones and quota on real Cinder and Nova, with the snapshot-controller and the scheduler.
import { PATIENCE } from "../support/openstack/servers.ts";
import { cloudConf } from "../support/openstack/project.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { addWorker, labelled, nodeOf, schedulePod, termsOf, WAITING_CLASS } from "../support/scheduler.ts";
import { snapshotSuite } from "../support/snapshot-suite.ts";
import { contentOf, fromClaim, fromSnapshot, requestSnapshot, whenReady } from "../support/snapshots.ts";
import { until } from "../support/wait.ts";

const ZONE = "topology.cinder.csi.openstack.org/zone";

snapshotSuite("cinder", { dependOnSource: true });

scenario("a snapshot that fails is removed and tried again, and a full quota is named", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder" });
  const { claim } = await rig.provision();
  const mend = rig.sim.fault("snapshot", "fail");
  const snapshot = await requestSnapshot(rig, claim);
  await rig.event(snapshot, "SnapshotCreateFailed", /Cinder failed to take the snapshot/);
  mend();
  const { handle } = await whenReady(rig, snapshot, PATIENCE);
  expect((await rig.sim.snapshots()).map(({ id }) => id)).toEqual([handle]);

  await rig.sim.setQuota({ snapshots: 1, gigabytes: 10 });
  const refused = await requestSnapshot(rig, claim);
  await rig.when(refused, ({ status }) => /SnapshotLimitExceeded.*quota raised/.test(status?.error?.message));
  await rig.delete(refused);
  // A snapshot counts against the quota too.
  await until("the quota's metric", async () => (await rig.stowage.metric("stowage_class_free_bytes")) === 8 * 2 ** 30);
});

scenario("a pod and its volume meet in each of two zones", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder", storageClass: WAITING_CLASS });
  const zoneOf = async (pv) => (await rig.sim.volumes()).find(({ id }) => id === volumeIdOf(pv)).zone;
  const meet = async ([zone, host]) => {
    const worker = await addWorker(rig, await rig.sim.addVm({ host }));
    expect(await labelled(rig, worker, ZONE)).toBe(zone);
    const claim = await rig.claim();
    expect(await nodeOf(rig, await schedulePod(rig, claim, { [ZONE]: zone }))).toBe(worker.node.metadata.name);
    const pv = await rig.bound(claim);
    expect([await zoneOf(pv), termsOf(pv)]).toEqual([zone, [[{ key: ZONE, operator: "In", values: [zone] }]]]);
    // This Nova refuses to attach across zones.
    await rig.when(worker.node, ({ status }) => status.volumesAttached?.length === 1, PATIENCE);
    return { claim, worker };
  };
  const [, second] = await Promise.all(Object.entries({ az1: "host1", az2: "host2" }).map(meet));
  const clone = await rig.claim(fromClaim(second.claim));
  expect(await nodeOf(rig, await schedulePod(rig, clone))).toBe(second.worker.node.metadata.name);

  await rig.putSecret({ data: { "cloud.conf": `${cloudConf(rig.sim)}[BlockStorage]\nignore-volume-az = true\n` } });
  const anywhere = await rig.putClass({ name: unique("anywhere"), parameters: { availability: "az2" } });
  const { pv } = await rig.provision({ storageClassName: anywhere.metadata.name });
  expect([await zoneOf(pv), termsOf(pv)]).toEqual(["az2", [[{ key: ZONE, operator: "Exists" }]]]);
  for (const pod of await rig.api.list("Pod", rig.tenant)) {
    await rig.api.delete("Pod", `${rig.tenant}/${pod.metadata.name}`, { gracePeriodSeconds: 0 });
  }
});

scenario("a snapshot that the replaced driver took is restored and deleted", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder" });
  const { claim, pv } = await rig.provision();
  await rig.stowage.stop();
  const requested = await requestSnapshot(rig, claim);
  const content = await rig.when(contentOf(requested), ({ metadata }) => metadata.finalizers);
  // What its sidecar did.
  const snapshot = { volume_id: volumeIdOf(pv), name: `snapshot-${requested.metadata.uid}` };
  const { id } = (await rig.sim.member.volume("POST", "/snapshots", { snapshot })).snapshot;
  await rig.patch(content, { status: { snapshotHandle: id, readyToUse: false } }, "/status");

  await rig.start();
  await rig.provision(fromSnapshot(requested));
  await rig.delete(requested);
  await rig.gone(content, PATIENCE);
  expect(await rig.sim.snapshots()).toEqual([]);
});
