import { volumeConditions } from "../support/claim-conditions.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";

const GIB = 2 ** 30;
const request = (rig, claim, storage) => rig.patch(claim, { spec: { resources: { requests: { storage } } } });
const reports = (rig, claim, size) => rig.when(claim, ({ status }) => status.capacity.storage === size);
const conditionsOf = (claim) => volumeConditions(claim).map(({ type }) => type);
const pendingOnNode = (rig, claim) =>
  rig.when(claim, (latest) => conditionsOf(latest).join() === "FileSystemResizePending");

scenario("a file volume grows, and the claim reports it at once", async ({ stage, expect }) => {
  const rig = await stage({ backend: "heketi-file" });
  const { claim, pv } = await rig.provision();
  rig.sim.holdJobs();
  await request(rig, claim, "2.5Gi");
  await rig.when(claim, (latest) => conditionsOf(latest).join() === "Resizing");
  rig.sim.releaseJobs();

  expect(conditionsOf(await reports(rig, claim, "3Gi"))).toEqual([]);
  expect((await rig.reread(pv)).spec.capacity.storage).toBe("3Gi");
  expect(rig.sim.volumes()[0].size).toBe(3);
  await rig.event(claim, "Resizing");
  await rig.event(claim, "VolumeResizeSuccessful", /3Gi/);
});

scenario("a file volume whose expansion reply is lost grows once", async ({ stage, expect }) => {
  const rig = await stage({ backend: "heketi-file" });
  const { claim } = await rig.provision();
  rig.sim.inject({ method: "POST", path: "/volumes/:id/expand", drop: "after", jobMs: 1500 });
  await request(rig, claim, "3Gi");
  await rig.event(claim, "VolumeResizeFailed");
  await reports(rig, claim, "3Gi");
  expect(rig.sim.history.filter(({ event }) => event === "expanded")).toMatchObject([{ size: 3 }]);
});

scenario(
  "an iSCSI claim reports its new size only once the operator marks the node's step done",
  async ({ stage, expect }) => {
    const rig = await stage();
    const { claim, pv } = await rig.provision({ metadata: { annotations: { "stowage.internal/grown-to": "100Gi" } } });
    await request(rig, claim, "4Gi");
    const { message } = await rig.event(claim, "FileSystemResizeRequired", /xfs_growfs/);
    expect((await pendingOnNode(rig, claim)).status.capacity.storage).toBe("1Gi");
    expect((await rig.reread(pv)).spec.capacity.storage).toBe("4Gi");
    expect(rig.sim.volumes()[0].size).toBe(4);

    expect(await rig.shell(message.slice(message.lastIndexOf("kubectl")))).toMatchObject({ code: 0 });
    expect(conditionsOf(await reports(rig, claim, "4Gi"))).toEqual([]);

    await request(rig, claim, "6Gi");
    expect((await pendingOnNode(rig, claim)).status.capacity.storage).toBe("4Gi");
  },
);

scenario("an oVirt disk grows, and the rest is left to kubelet", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { claim, pv } = await rig.provision();
  const bystander = rig.sim.plant({ name: pv.metadata.name, domain: "nfs", size: GIB });
  await request(rig, claim, "2Gi");

  expect((await pendingOnNode(rig, claim)).status.capacity.storage).toBe("1Gi");
  expect((await rig.reread(pv)).spec.capacity.storage).toBe("2Gi");
  expect(rig.sim.volumes().map(({ size }) => size)).toEqual([2 * GIB, bystander.size]);
});

scenario(
  "a request that is lowered after the volume has grown stays charged to quota",
  async ({ stage, expect, skip }) => {
    const rig = await stage({ backend: "ovirt" });
    skip(Number(rig.cluster.version.split(".")[1]) < 32, "a request cannot be lowered");
    const { claim } = await rig.provision();
    const allocation = ({ status }) => [status.allocatedResources?.storage, status.allocatedResourceStatuses?.storage];
    rig.sim.holdJobs();
    await request(rig, claim, "100Gi");
    await rig.event(claim, "Resizing", /Waiting for the oVirt engine/);
    await request(rig, claim, "2Gi");
    expect(allocation(await rig.reread(claim))).toEqual(["100Gi", "ControllerResizeInProgress"]);
    rig.sim.releaseJobs();
    expect(allocation(await pendingOnNode(rig, claim))).toEqual(["100Gi", "NodeResizePending"]);
  },
);

scenario("a failed expansion is explained on the claim, and goes on once it is fixed", async ({ stage, expect }) => {
  const rig = await stage({ backend: "heketi-file" });
  const { claim } = await rig.provision();
  await rig.putSecret({ type: "Opaque" });
  await rig.event(await rig.claim(), "ProvisioningFailed", /Opaque/);
  await request(rig, claim, "2Gi");
  const { message } = await rig.event(claim, "VolumeResizeFailed", /grow the volume to 2Gi.*has type "Opaque"/);
  const failing = await rig.when(claim, (latest) => volumeConditions(latest)[0]?.message === message);
  expect(failing.status.conditions).toContainEqual(expect.objectContaining({ type: "ControllerResizeError", message }));

  await rig.putSecret();
  expect(conditionsOf(await reports(rig, claim, "2Gi"))).toEqual([]);
});

scenario("kubelet is handed the job again each time that it gives up", async ({ stage, expect, skip }) => {
  const rig = await stage({ backend: "ovirt" });
  skip(Number(rig.cluster.version.split(".")[1]) < 32, "claims have no resize status");
  const { claim } = await rig.provision();
  await request(rig, claim, "2Gi");
  await pendingOnNode(rig, claim);
  const conditions = [{ type: "NodeResizeError", status: "True" }];
  const status = { conditions, allocatedResourceStatuses: { storage: "NodeResizeInfeasible" } };
  for (let tries = 0; tries < 2; tries++) {
    await rig.patch(claim, { status }, "/status");
    expect((await pendingOnNode(rig, claim)).status.allocatedResourceStatuses.storage).toBe("NodeResizePending");
  }
});

scenario("a size that the back end refuses is infeasible, until it is lowered", async ({ stage, expect, skip }) => {
  const rig = await stage({ backend: "heketi-block" });
  skip(Number(rig.cluster.version.split(".")[1]) < 32, "claims have no resize status");
  const { claim } = await rig.provision();
  await request(rig, claim, "900Ti");
  await rig.when(claim, ({ status }) => status.allocatedResourceStatuses?.storage === "ControllerResizeInfeasible");
  await request(rig, claim, "2Gi");
  expect((await pendingOnNode(rig, claim)).status.allocatedResources.storage).toBe("2Gi");
});

scenario("a class that does not allow expansion keeps its volumes as they are", async ({ stage, expect }) => {
  const rig = await stage({ storageClass: { allowVolumeExpansion: false } });
  const { claim } = await rig.provision();
  await expect(request(rig, claim, "2Gi")).rejects.toMatchObject({ status: 403 });
});

scenario("another provisioner's PV of our driver is not grown, and its claim is told so", async ({ stage, expect }) => {
  const rig = await stage({ backend: "heketi-file" });
  const { claim, pv } = await rig.provision();
  await rig.patch(pv, { metadata: { annotations: { "pv.kubernetes.io/provisioned-by": "example.org/other" } } });
  // A later PV that binds shows that the cache has the edit.
  await rig.provision();
  await request(rig, claim, "2Gi");
  await rig.event(claim, "VolumeResizeFailed", /was not provisioned under our name/);
  expect(rig.sim.history.filter(({ event }) => event === "expanded")).toEqual([]);
  rig.expected.retained.push(volumeIdOf(pv));
});
