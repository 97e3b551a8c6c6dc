// Stowage in the place of VMware's CSI driver, on a control plane of its own. No test here may fail a task in vCenter.
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { startControlPlane } from "../support/control-plane.ts";
import { addMachine, inUse, requestAttachment, setNodeStatus } from "../support/machines.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { report } from "../support/tools.ts";
import {
  addClass,
  addOldVolume,
  CSI_DRIVER,
  deployInItsPlace,
  IN_TREE_PLUGIN,
  recordMigration,
} from "../support/vsphere/replaced.ts";
import { until } from "../support/wait.ts";
import { POLICY } from "../support/vsphere/simulator.ts";

const ATTACHER_FINALIZER = "external-attacher/csi-vsphere-vmware-com";
const PROVISIONER_FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer";
let controlPlane, rig, vcenter, migrated;

beforeAll(async () => {
  controlPlane = await startControlPlane();
  rig = await deployInItsPlace(controlPlane.info);
  vcenter = rig.sim;
  const disk = await vcenter.plant({ name: "5c1f6a3e-by-the-driver" });
  migrated = { disk, volumePath: disk.path.replace("[", "[cluster/") };
  await recordMigration(rig, migrated.volumePath, disk.id);
});
afterEach(() => expect([...vcenter.malformed, ...vcenter.failedTasks()]).toEqual([]));
afterAll(async () => {
  await rig?.close();
  await controlPlane?.stop();
});

const attached = (attachment) => rig.when(attachment, ({ status }) => status.attached);
/** Kubernetes asks the CSI driver for an in-tree PV too. */
const askOn = ({ node }, { metadata }, more) =>
  requestAttachment(rig, { metadata, spec: { csi: { driver: CSI_DRIVER } } }, node, more);
const eventsOf = ({ id }) => vcenter.history.filter((entry) => entry.id === id).map(({ event, vmId }) => [event, vmId]);

test("the reported case: a disk moves on at once, is deleted once it is free, and no task fails", async () => {
  const parameters = { datastore: "shared", diskformat: "zeroedthick", fstype: "ext3" };
  const annotations = { "volume.beta.kubernetes.io/storage-class": await addClass(rig, IN_TREE_PLUGIN, parameters) };
  const { claim, pv } = await rig.provision({ size: "3Gi", storageClassName: undefined, metadata: { annotations } });
  const disk = vcenter.volumes().find(({ id }) => id === volumeIdOf(pv));
  expect(pv.spec).toMatchObject({ capacity: { storage: "3Gi" }, csi: { volumeHandle: disk.id, fsType: "ext3" } });
  expect(disk).toMatchObject({ size: 3 * 2 ** 30, format: "lazyZeroedThick", datastore: { name: "shared" } });

  let holder = await addMachine(rig);
  let attachment = await attached(await askOn(holder, pv));
  expect(attachment.status.attachmentMetadata.diskUUID).toBe(disk.wwn);
  const story = [
    ["created", undefined],
    ["attached", holder.vm.id],
  ];

  const [next, tasksBefore] = [await addMachine(rig), vcenter.tasks.length];
  const waiting = await askOn(next, pv);
  await rig.event(claim, "AttachFailed", new RegExp(`VM ${holder.vm.name} .* node ${holder.node.metadata.name}`));
  // After six refusals the next retry is at least 6 s away, so only the detach itself can start the attach sooner.
  await until("six refusals", () => rig.stowage.lines.filter((line) => line.includes('"AttachFailed"')).length >= 6);
  expect(vcenter.tasks).toHaveLength(tasksBefore);
  await rig.delete(attachment);
  story.push(["detached", holder.vm.id], ["attached", next.vm.id]);
  [holder, attachment] = [next, await attached(waiting)];
  const [detach, attach] = vcenter.tasks.slice(tasksBefore);
  expect(attach.startedAt - detach.endedAt).toBeLessThan(3_000);

  await rig.delete(claim);
  await rig.event(pv, "VolumeDeleting", new RegExp(`still attached to node ${holder.node.metadata.name}`));
  expect(disk.holders).toEqual([holder.vm.id]);
  await rig.delete(attachment);
  await rig.gone(pv);
  expect(eventsOf(disk)).toEqual([...story, ["detached", holder.vm.id], ["deleted", undefined]]);
  expect(new Set((await vcenter.recentTasks()).map(({ state }) => state))).toEqual(new Set(["success"]));
});

test.concurrent("the CSI driver's classes work as typed, even one with no parameters", async ({ expect }) => {
  const datastoreurl = vcenter.datastore("local").url;
  for (const [parameters, datastore, fsType] of [
    [{ datastoreurl, "csi.storage.k8s.io/fstype": "xfs" }, "local", "xfs"],
    [{ storagepolicyname: POLICY.name }, "fast", "ext4"],
    [undefined, "shared", "ext4"],
  ]) {
    const { pv } = await rig.provision({ storageClassName: await addClass(rig, CSI_DRIVER, parameters) });
    expect(pv.spec.csi).toMatchObject({ driver: CSI_DRIVER, fsType });
    expect(vcenter.volumes().find(({ id }) => id === pv.spec.csi.volumeHandle).datastore.name).toBe(datastore);
  }
});

test.concurrent("the CSI driver's attached PV is grown, detached, moved and deleted", async ({ expect }) => {
  const [disk, first, second] = [
    await vcenter.plant({ name: unique("pvc") }),
    await addMachine(rig),
    await addMachine(rig),
  ];
  await vcenter.attachBehindBack(disk.id, first.vm);
  const className = await addClass(rig, CSI_DRIVER, {}, { allowVolumeExpansion: true });
  const csi = { driver: CSI_DRIVER, volumeHandle: disk.id, volumeAttributes: { type: "vSphere CNS Block Volume" } };
  const finalizers = [ATTACHER_FINALIZER, PROVISIONER_FINALIZER];
  const { claim, pv } = await addOldVolume(rig, CSI_DRIVER, className, { csi }, finalizers);
  const annotations = { "csi.alpha.kubernetes.io/node-id": first.vm.id };
  const live = await askOn(first, pv, { annotations, finalizers: [ATTACHER_FINALIZER] });
  await rig.patch(live, { status: { attached: true, attachmentMetadata: { diskUUID: disk.wwn } } }, "/status");

  await rig.patch(claim, { spec: { resources: { requests: { storage: "2Gi" } } } });
  await rig.when(pv, ({ spec }) => spec.capacity.storage === "2Gi");
  await rig.delete(live);
  await rig.gone(live);
  await rig.delete(await attached(await askOn(second, pv)));
  await rig.delete(claim);
  await rig.gone(pv);
  expect(eventsOf(disk).slice(1)).toEqual([
    ["attached", first.vm.id],
    ["expanded", undefined],
    ["detached", first.vm.id],
    ["attached", second.vm.id],
    ["detached", second.vm.id],
    ["deleted", undefined],
  ]);
});

test.concurrent("an in-tree PV's plain VMDK follows a pod, stays while in use, and is deleted", async ({ expect }) => {
  const [disk, machine] = [await vcenter.plant({ file: "kubevols/Kubernetes-dynamic-1.vmdk" }), await addMachine(rig)];
  const vsphereVolume = { volumePath: disk.path.replace("[", "[cluster/"), fsType: "ext4" };
  const className = await addClass(rig, IN_TREE_PLUGIN, { diskformat: "thin" });
  const { claim, pv } = await addOldVolume(rig, IN_TREE_PLUGIN, className, { vsphereVolume });
  const attachment = await attached(await askOn(machine, pv));
  expect(attachment.status.attachmentMetadata.diskUUID).toBe(disk.wwn);

  // Kubelet lists it under the path as the PV has it.
  const listed = inUse({ spec: { csi: { driver: CSI_DRIVER, volumeHandle: vsphereVolume.volumePath } } });
  await setNodeStatus(rig, machine.node, listed);
  await rig.delete(attachment);
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", /is still using it/);
  expect(disk.holders).toEqual([machine.vm.id]);
  await setNodeStatus(rig, machine.node, { volumesInUse: null });
  await rig.gone(pv);
  expect(eventsOf(disk).at(-1)).toEqual(["deleted", undefined]);
});

test.concurrent(
  "an in-tree PV's disk that moved under VMware's driver is kept, attached and deleted",
  async ({ expect }) => {
    const [{ disk, volumePath }, machine] = [migrated, await addMachine(rig)];
    await vcenter.moveDisk(disk.id, "fast");
    const className = await addClass(rig, IN_TREE_PLUGIN, { diskformat: "thin" });

    const foreign = await addOldVolume(rig, "a-person", className, { vsphereVolume: { volumePath } });
    const byId = await addOldVolume(rig, CSI_DRIVER, className, { csi: { driver: CSI_DRIVER, volumeHandle: disk.id } });
    await rig.delete(byId.claim);
    await rig.event(
      byId.pv,
      "VolumeFailedDelete",
      new RegExp(`PV ${foreign.pv.metadata.name} refers to the same volume`),
    );
    await rig.patch(byId.pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
    for (const object of [byId.pv, foreign.claim, foreign.pv]) await rig.delete(object);
    await Promise.all([rig.gone(byId.pv), rig.gone(foreign.pv)]);

    const { claim, pv } = await addOldVolume(rig, IN_TREE_PLUGIN, className, { vsphereVolume: { volumePath } });
    const attachment = await attached(await askOn(machine, pv));
    expect(disk.holders).toEqual([machine.vm.id]);
    await rig.delete(attachment);
    await rig.delete(claim);
    await rig.gone(pv);
    expect(eventsOf(disk).at(-1)).toEqual(["deleted", undefined]);
  },
);

test.concurrent("a disk is kept while an in-tree PV names it by its path", async ({ expect }) => {
  const className = await addClass(rig, CSI_DRIVER, {});
  const { claim, pv } = await rig.provision({ storageClassName: className });
  const disk = vcenter.volumes().find(({ id }) => id === volumeIdOf(pv));
  const twin = await addOldVolume(rig, "a-person", className, { vsphereVolume: { volumePath: disk.path } });
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", new RegExp(`PV ${twin.pv.metadata.name} refers to the same volume`));
  expect(vcenter.volumes()).toContain(disk);
});

test.concurrent("vSAN attributes and file shares are refused by name, with the alternative", async () => {
  const vsanClass = await addClass(rig, IN_TREE_PLUGIN, { diskStripes: "2" });
  const claim = await rig.claim({ storageClassName: vsanClass });
  await rig.event(claim, "ProvisioningFailed", /diskStripes is a vSAN attribute.*storagePolicyName/);

  const className = await addClass(rig, CSI_DRIVER, {});
  const shared = await rig.claim({ storageClassName: className, accessModes: ["ReadWriteMany"] });
  await rig.event(shared, "ProvisioningFailed", /ReadWriteMany is not supported.*shared file volumes/);

  const csi = { driver: CSI_DRIVER, volumeHandle: "file:53bf6fb7-fe9f-4bf8-9fd8-7a589bf77760", fsType: "nfs4" };
  const share = await addOldVolume(rig, CSI_DRIVER, className, { csi });
  await askOn(await addMachine(rig), share.pv);
  await rig.event(share.claim, "AttachFailed", /vSAN file share.*Keep VMware's driver/);
});

test("the tools know the replaced drivers' classes and PVs", async () => {
  const className = await addClass(rig, IN_TREE_PLUGIN, { datastore: "shared" });
  const disk = await vcenter.plant({ file: "kubevols/Kubernetes-dynamic-2.vmdk" });
  const { claim } = await addOldVolume(rig, IN_TREE_PLUGIN, className, { vsphereVolume: { volumePath: disk.path } });
  const doctor = await report(rig, ["doctor"]);
  expect(JSON.stringify(doctor.withCode("datastore"))).toContain(className);
  const explained = await report(rig, ["explain", `${rig.tenant}/${claim.metadata.name}`]);
  expect(explained.problems).toEqual([]);
  const audit = await report(rig, ["audit"]);
  expect(audit.problems.filter((problem) => JSON.stringify(problem).includes("Kubernetes-dynamic-2"))).toEqual([]);
});
