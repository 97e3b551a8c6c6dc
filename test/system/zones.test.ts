// Zones, attach limits and free space, with Kubernetes' own scheduler.
import { randomUUID } from "node:crypto";
import { shippedRbac } from "../support/rbac.ts";
import { FORMAT_1, releasedCommand } from "../support/released.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import {
  addWorker,
  labelled,
  nodeOf,
  schedulePod,
  startScheduler,
  termsOf,
  unschedulable,
  WAITING_CLASS,
} from "../support/scheduler.ts";
import { fromClaim } from "../support/snapshots.ts";
import { credentialsOf, startVcenter } from "../support/vsphere/simulator.ts";
import { until } from "../support/wait.ts";

useOwnControlPlane(startScheduler);

const GIB = 2 ** 30;
const ZONE = "topology.csi.vmware.com/k8s-zone";
const DATA_CENTER = "stowage.internal/ovirt-data-center";
const nameOf = ({ node }) => node.metadata.name;
const datastoreOf = (rig, pv) => rig.sim.volumes().find(({ id }) => id === volumeIdOf(pv)).datastore.name;
/** The scheduler looks a class's driver up by the provisioner's name, so the two must be the same. */
const plainName = () => `${unique("disks")}.example.org`;

/** Two zones, each a cluster with a datastore of its own, and a worker in each. */
async function twoZones(stage, options) {
  const datastores = [{ name: "east" }, { name: "west", hosts: [2, 3] }];
  const storageClass = { ...WAITING_CLASS, parameters: { backend: "vsphere", datastore: undefined } };
  const rig = await stage({ backend: "vsphere", simulator: { datastores }, storageClass, start: false, ...options });
  await rig.sim.tag("k8s-zone", "east", 0, "cluster");
  await rig.sim.tag("k8s-zone", "west", 2, "datacenter");
  await rig.putSecret({ data: credentialsOf(rig.sim, '[Labels]\ntopology-categories = "k8s-zone"') });
  const [east, west] = [
    await addWorker(rig, await rig.sim.addVm()),
    await addWorker(rig, await rig.sim.addVm({ host: 3 })),
  ];
  await rig.start();
  return { rig, east, west };
}

scenario(
  "a pod and its disk meet in each of two zones, and a clone's pod follows its source",
  async ({ stage, expect }) => {
    const { rig, east, west } = await twoZones(stage);
    expect([await labelled(rig, east, ZONE), await labelled(rig, west, ZONE)]).toEqual(["east", "west"]);
    for (const [zone, worker] of Object.entries({ east, west })) {
      const claim = await rig.claim();
      expect(await nodeOf(rig, await schedulePod(rig, claim, { [ZONE]: zone }))).toBe(nameOf(worker));
      const pv = await rig.bound(claim);
      expect(datastoreOf(rig, pv)).toBe(zone);
      expect(termsOf(pv)).toEqual([
        [
          { key: ZONE, operator: "In", values: [zone] },
          expect.objectContaining({ key: expect.stringMatching(/datastore/) }),
        ],
      ]);

      const clone = await rig.claim(fromClaim(claim));
      expect(await nodeOf(rig, await schedulePod(rig, clone))).toBe(nameOf(worker));
      expect(datastoreOf(rig, await rig.bound(clone))).toBe(zone);
    }

    const allowedTopologies = [{ matchLabelExpressions: [{ key: ZONE, values: ["west"] }] }];
    const atOnce = await rig.putClass({
      name: unique("west"),
      parameters: { backend: "vsphere", datastore: undefined },
      allowedTopologies,
    });
    expect(datastoreOf(rig, (await rig.provision({ storageClassName: atOnce.metadata.name })).pv)).toBe("west");
  },
);

scenario("a full zone hands the claim back to the scheduler", async ({ stage, expect }) => {
  const { rig, east, west } = await twoZones(stage);
  await rig.sim.setDatastore("east", { freeSpace: 0 });
  await rig.patch(west.node, { spec: { unschedulable: true } });
  const claim = await rig.claim();
  const pod = await schedulePod(rig, claim);
  await rig.event(claim, "ProvisioningFailed", /east has too little free space.*handed back to the scheduler/);
  await rig.patch(east.node, { spec: { unschedulable: true } });
  await rig.patch(west.node, { spec: { unschedulable: false } });
  expect(await nodeOf(rig, pod)).toBe(nameOf(west));
  expect(rig.sim.volumes()).toHaveLength(1);
});

scenario(
  "a claim keeps its node while its create may be running, even if the zone has filled up",
  async ({ stage, expect }) => {
    const { rig, east } = await twoZones(stage);
    await labelled(rig, east, ZONE);
    rig.sim.holdJobs();
    const claim = await rig.claim();
    const pod = await schedulePod(rig, claim, { [ZONE]: "east" });
    await until("the create", () => rig.sim.tasks.length === 1);
    await rig.stowage.kill();
    await rig.sim.setDatastore("east", { freeSpace: 0 });
    await rig.start();
    await rig.stowage.logged(/Waiting for/);
    expect((await rig.reread(claim)).metadata.annotations["volume.kubernetes.io/selected-node"]).toBe(nameOf(east));
    rig.sim.releaseJobs();
    expect(await nodeOf(rig, pod)).toBe(nameOf(east));
    expect(rig.stowage.lines.join()).not.toContain("handed back");
  },
);

scenario(
  "a PV of the released build stays unpinned, and its pod is scheduled after the upgrade",
  async ({ stage, expect }) => {
    const rig = await stage({ backend: "ovirt", start: false });
    const worker = await addWorker(rig);
    await rig.start({}, { command: releasedCommand(FORMAT_1) });
    const { claim, pv } = await rig.provision();
    await rig.stowage.stop();
    await rig.start();
    await labelled(rig, worker, DATA_CENTER);
    expect(await nodeOf(rig, await schedulePod(rig, claim))).toBe(nameOf(worker));
    expect((await rig.reread(pv)).spec.nodeAffinity).toBeUndefined();
  },
);

scenario("free space reaches the scheduler and the metrics, and goes with its class", async ({ stage, expect }) => {
  const namespace = unique("storage");
  const rbac = (objects) => [...objects, ...shippedRbac(namespace, "manifests/storage-capacity/rbac.yaml")];
  const { rig, west } = await twoZones(stage, {
    name: plainName(),
    namespace,
    rbac,
    env: { STORAGE_CAPACITY: "true" },
  });
  await rig.sim.setDatastore("east", { freeSpace: 5 * GIB });
  await rig.sim.setDatastore("west", { freeSpace: 50 * GIB });
  await rig.stowage.stop();
  await rig.start();
  const published = async () =>
    (await rig.api.list("CSIStorageCapacity", namespace)).map(
      (one) => `${one.nodeTopology.matchLabels[ZONE]} ${one.capacity}`,
    );
  await until("both zones' capacity", async () => (await published()).toSorted().join() === "east 5Gi,west 50Gi");
  // Read before there is a disk, since the simulator takes a disk's size off the free space when it is attached.
  const metric = (name) => rig.stowage.metric(`stowage_class_${name}_bytes{storageclass="${rig.className}"}`);
  expect(await until("the free bytes", () => metric("free"))).toBe(50 * GIB);
  await rig.api.create({
    apiVersion: "storage.k8s.io/v1",
    kind: "CSIDriver",
    metadata: { name: rig.name },
    spec: { storageCapacity: true },
  });

  const [fitting, huge] = [await rig.claim({ size: "10Gi" }), await rig.claim({ size: "100Gi" })];
  rig.expected.pending.push(huge);
  expect(await nodeOf(rig, await schedulePod(rig, fitting))).toBe(nameOf(west));
  await unschedulable(rig, await schedulePod(rig, huge), /not have enough free storage/);
  expect(await metric("provisioned")).toBe(10 * GIB);

  await rig.api.delete("StorageClass", rig.className);
  await until("the objects to go", async () => (await published()).length === 0);
});

scenario("a pod ends up in its disk's data center, away from a node that is no VM", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt", storageClass: WAITING_CLASS });
  const [home, abroad, metal] = [
    await addWorker(rig),
    await addWorker(rig, rig.sim.addVm({ dataCenterId: randomUUID() })),
    await addWorker(rig, { id: randomUUID() }),
  ];
  expect(await labelled(rig, home, DATA_CENTER)).toBe(rig.sim.domains[0].dataCenterId);
  expect(await labelled(rig, abroad, DATA_CENTER)).toBe(abroad.vm.dataCenterId);
  for (const { node } of [home, abroad]) await rig.patch(node, { spec: { unschedulable: true } });
  const claim = await rig.claim();
  const pod = await schedulePod(rig, claim);
  await rig.event(
    claim,
    "ProvisioningFailed",
    new RegExp(`${nameOf(metal)} is not a VM of the ovirt back end.*handed back`),
  );
  await rig.bound(claim);

  for (const { node } of [abroad, home]) await rig.patch(node, { spec: { unschedulable: false } });
  expect(await nodeOf(rig, pod)).toBe(nameOf(home));
  expect((await rig.reread(metal.node)).metadata.labels).not.toHaveProperty([DATA_CENTER]);
});

scenario("a node at its limit gets no more pods", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt", name: plainName(), storageClass: WAITING_CLASS });
  const worker = await addWorker(rig);
  // What kubelet makes of the plugin's answer; pods-tools.test.ts shows that with a real one.
  const drivers = [{ name: rig.name, nodeID: worker.vm.id, allocatable: { count: 2 } }];
  await rig.api.create({
    apiVersion: "storage.k8s.io/v1",
    kind: "CSINode",
    metadata: { name: nameOf(worker) },
    spec: { drivers },
  });
  for (const _ of [1, 2]) expect(await nodeOf(rig, await schedulePod(rig, await rig.claim()))).toBe(nameOf(worker));
  rig.expected.pending.push(await rig.claim());
  await unschedulable(rig, await schedulePod(rig, rig.expected.pending[0]), /exceed max volume count/);
  expect(rig.sim.volumes()).toHaveLength(2);
});

scenario("a disk goes to the datastore that a tag prefers for its zone", async ({ stage, expect }) => {
  const rig = await stage({
    backend: "vsphere",
    storageClass: { parameters: { backend: "vsphere", datastore: undefined } },
    start: false,
  });
  await rig.sim.tag("k8s-zone", "east", 0, "cluster");
  await rig.sim.tagDatastore("cns.vmware.topology-preferred-datastores", "east", "fast");
  await rig.putSecret({ data: credentialsOf(rig.sim, '[Labels]\ntopology-categories = "k8s-zone"') });
  await addWorker(rig, await rig.sim.addVm());
  await rig.start();
  expect(datastoreOf(rig, (await rig.provision()).pv)).toBe("fast");
});

scenario(
  "one class spans the vCenters of one file, and each disk goes to its node's",
  async ({ stage, expect, onTestFinished }) => {
    const rig = await stage({ backend: "vsphere", storageClass: WAITING_CLASS, start: false });
    const other = await startVcenter();
    onTestFinished(() => other.close());
    const sectionOf = (sim) =>
      credentialsOf(sim)["csi-vsphere.conf"].replace('"127.0.0.1"', `"${new URL(sim.url).host}"`);
    await rig.putSecret({
      data: { "csi-vsphere.conf": sectionOf(rig.sim) + sectionOf(other), "ca.crt": rig.sim.ca + other.ca },
    });
    const worker = await addWorker(rig, await other.addVm());
    await rig.start();

    const claim = await rig.claim();
    const pod = await schedulePod(rig, claim);
    const pv = await rig.bound(claim);
    const [disk] = other.volumes();
    expect([disk.id, rig.sim.volumes()]).toEqual([volumeIdOf(pv), []]);
    await until("the attach", () => disk.holders.includes(worker.vm.id));
    const clone = await rig.claim({
      ...fromClaim(claim),
      metadata: { annotations: { "volume.kubernetes.io/selected-node": nameOf(worker) } },
    });
    const clonePv = await rig.bound(clone);
    expect(other.volumes()).toHaveLength(2);

    await rig.api.delete("Pod", `${rig.tenant}/${pod.metadata.name}`, { gracePeriodSeconds: 0 });
    await Promise.all([claim, clone].map(rig.delete));
    await Promise.all([pv, clonePv].map((one) => rig.gone(one)));
    expect(other.volumes()).toEqual([]);
  },
);
