// The faults that users of VMware's drivers report again and again. The commonest is in vsphere-replacing.test.ts.
import { randomUUID } from "node:crypto";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { fromClaim } from "../support/snapshots.ts";
import { report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const attached = (rig, attachment) => rig.when(attachment, ({ status }) => status.attached);
const diskOf = (rig, pv) => rig.sim.volumes().find(({ id }) => id === volumeIdOf(pv));

/** Whatever the body does, every request must keep to VMware's schema and no task may fail. */
function onVsphere(title, body, options) {
  scenario(title, async ({ stage, expect }) => {
    const rig = await stage({ backend: "vsphere", ...options });
    await body(rig, expect);
    expect([...rig.sim.malformed, ...rig.sim.failedTasks()]).toEqual([]);
  });
}

onVsphere("twenty disks attach to one VM at once, in a few reconfigures", async (rig, expect) => {
  const { vm, node } = await addMachine(rig);
  const volumes = await Promise.all(Array.from({ length: 20 }, () => rig.provision()));
  rig.sim.taskMs = 1_000;
  const attachments = await Promise.all(
    volumes.map(async ({ pv }) => attached(rig, await requestAttachment(rig, pv, node))),
  );
  const disks = volumes.map(({ pv }) => diskOf(rig, pv));
  expect(disks.map(({ holders }) => holders)).toEqual(Array(20).fill([vm.id]));
  expect(attachments.map(({ status }) => status.attachmentMetadata.diskUUID)).toEqual(disks.map(({ wwn }) => wwn));
  const reconfigures = rig.sim.tasks.filter(({ method }) => method === "ReconfigVM_Task");
  console.log(`Twenty disks took ${reconfigures.length} reconfigures`);
  expect(reconfigures.length).toBeLessThan(10);

  await Promise.all(attachments.map((attachment) => rig.delete(attachment).then(() => rig.gone(attachment))));
  expect(disks.flatMap(({ holders }) => holders)).toEqual([]);
});

onVsphere("a disk that a VM outside the cluster holds is neither attached nor deleted", async (rig, expect) => {
  const [{ claim, pv }, { node }] = [await rig.provision(), await addMachine(rig)];
  const [disk, backup] = [diskOf(rig, pv), await rig.sim.addVm({ name: "backup-proxy", status: "down" })];
  await rig.sim.attachBehindBack(disk.id, backup);
  const attachment = await requestAttachment(rig, pv, node);
  await rig.event(claim, "AttachFailed", /VM backup-proxy/);
  await rig.delete(attachment);
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", /VM backup-proxy/);
  expect(rig.sim.tasks.map(({ method }) => method)).toEqual(["CreateDisk_Task"]);
  await rig.sim.detachBehindBack(disk.id, backup);
  await rig.gone(pv);
});

onVsphere("a volume leaves a node that was deleted with its VM", async (rig, expect) => {
  const [{ pv }, first, second] = [await rig.provision(), await addMachine(rig), await addMachine(rig)];
  const attachment = await attached(rig, await requestAttachment(rig, pv, first.node));
  await rig.sim.removeVm(first.vm);
  await rig.delete(first.node);
  await rig.delete(attachment);
  await rig.gone(attachment);
  await attached(rig, await requestAttachment(rig, pv, second.node));
  expect(diskOf(rig, pv).holders).toEqual([second.vm.id]);
});

onVsphere(
  "a node that vCenter does not know stops no claim from getting a datastore that the others share",
  async (rig, expect) => {
    await rig.sim.addDatastore({ name: "far", hosts: [2, 3] });
    for (const host of [2, 3]) await addMachine(rig, await rig.sim.addVm({ host }));
    await addMachine(rig, { id: randomUUID() });
    await rig.start();
    expect(diskOf(rig, (await rig.provision()).pv).datastore.name).toBe("far");
  },
  { start: false, storageClass: { parameters: { backend: "vsphere", datastore: undefined } } },
);

onVsphere(
  "one login serves all claims, is renewed unseen, and is ended by the controller and each tool",
  async (rig, expect) => {
    await Promise.all([rig.provision(), rig.provision(), rig.provision()]);
    rig.sim.dropTokens();
    const { claim } = await rig.provision();
    expect((await rig.events(claim)).filter(({ type }) => type === "Warning")).toEqual([]);
    expect(rig.sim.logins).toEqual({ accepted: 2, rejected: 0, loggedOut: 0 });
    for (const args of [["doctor"], ["audit"], ["explain", `${rig.tenant}/${claim.metadata.name}`]])
      await report(rig, args);
    expect(rig.sim.liveSessions()).toBe(1);
    await rig.stowage.stop();
    expect(rig.sim.liveSessions()).toBe(0);
  },
);

onVsphere("no disk is orphaned by a lost reply, a crash, or a PV that is deleted first", async (rig, expect) => {
  const { sim } = rig;
  const creates = () => sim.tasks.filter(({ method }) => method === "CreateDisk_Task");
  sim.inject({ method: "CreateDisk_Task", drop: "after", jobMs: 1_000 });
  const { claim, pv } = await rig.provision();

  sim.holdJobs();
  const abandoned = await rig.claim();
  await until("the second create", () => creates().length === 2);
  await rig.stowage.kill();
  await rig.delete(abandoned);
  await rig.start();
  await rig.delete(pv);
  await rig.delete(claim);
  sim.releaseJobs();
  await Promise.all([abandoned, pv].map((object) => rig.gone(object)));
  await until("both disks to go", () => sim.volumes().length === 0);
  expect(creates()).toHaveLength(2);
});

onVsphere("a clone of a disk in use leaves no snapshot, though its claim goes during a crash", async (rig, expect) => {
  const { sim } = rig;
  const [{ claim, pv }, { node }] = [await rig.provision(), await addMachine(rig)];
  await attached(rig, await requestAttachment(rig, pv, node));
  sim.inject({ method: "CreateDiskFromSnapshot_Task", onArrival: sim.holdJobs });
  const abandoned = await rig.claim(fromClaim(claim));
  await rig.when(abandoned, ({ metadata }) => / from \S+ task-/.test(JSON.stringify(metadata.annotations)));
  await rig.stowage.kill();
  expect(sim.snapshots()).toHaveLength(1);
  await rig.delete(abandoned);
  await rig.start();
  sim.releaseJobs();
  await rig.gone(abandoned);
  expect(sim.snapshots()).toEqual([]);
  await until("the clone to go", () => sim.volumes().length === 1);
});

onVsphere("a VM without disk.EnableUUID gets no disk, and the claim and doctor give the fix", async (rig, expect) => {
  const [{ claim, pv }, vm] = [await rig.provision(), await rig.sim.addVm({ enableUuid: false })];
  const attachment = await requestAttachment(rig, pv, (await addMachine(rig, vm)).node);
  await rig.event(claim, "AttachFailed", /lacks disk.EnableUUID.*add disk.EnableUUID = TRUE/);
  const mention = expect.objectContaining({ fix: expect.stringContaining("disk.EnableUUID = TRUE") });
  expect((await report(rig, ["doctor"])).problems).toContainEqual(mention);
  expect((await report(rig, ["explain", `${rig.tenant}/${claim.metadata.name}`])).problems).toContainEqual(mention);
  expect(diskOf(rig, pv).holders).toEqual([]);
  await rig.sim.enableUuid(vm);
  await attached(rig, attachment);
});
