import { describe, expect, test } from "vitest";
import { DeviceChanges, deviceFor } from "../../../src/backends/vsphere/devices.ts";
import { GIB } from "../../../src/base/quantity.ts";
import { attach as attachInTurn, findMachine } from "../../../src/lifecycle/attachment.ts";
import { sleep, until } from "../../support/wait.ts";
import { failureOf, newCall } from "../calls.ts";
import { setUp } from "./setup.ts";

const explanationOf = async (work) => (await failureOf(work)).explanation;
const times = (count, work) => Promise.all(Array.from({ length: count }, () => work()));
const reconfigures = ({ tasks }) => tasks.filter(({ method }) => method === "ReconfigVM_Task");

test("a node's VM is found by provider id, or by its UUID in either byte order, unless that is ambiguous", async () => {
  const { vcenter, attacher } = await setUp();
  const [id, swapped] = ["421f245c-7fa8-60fa-8a3c-0123456789ab", "5c241f42-a87f-fa60-8a3c-0123456789ab"];
  const find = (node) => findMachine(attacher, node, newCall());
  await vcenter.addVm({ id, name: "node" });
  for (const node of [{ systemUuid: id }, { systemUuid: swapped }, { providerId: `vsphere://${id.toUpperCase()}` }]) {
    expect(await find(node)).toMatchObject({ id, name: "node" });
  }
  await vcenter.addVm({ id: swapped, name: "mirror" });
  expect(await explanationOf(find({ systemUuid: id }))).toMatch(/VM node .* or VM mirror/);
  expect(await find({ systemUuid: swapped, providerId: `vsphere://${id}` })).toMatchObject({ name: "node" });
  await vcenter.addVm({ id, name: "clone" });
  expect(await explanationOf(find({ providerId: `vsphere://${id}` }))).toMatch(/both have the UUID/);
});

test("on vSAN a plain VMDK is known under its folder's UUID, and a copy elsewhere is not taken for it", () => {
  const disk = { path: "[vsan] kubevols/a.vmdk", wwn: "6000c29a" };
  const isFound = (fileName, uuid) => Boolean(deviceFor(disk, [{ $type: "VirtualDisk", backing: { fileName, uuid } }]));
  expect(isFound("[vsan] 25d8b159-948c/a.vmdk", "6000C2-9A")).toBe(true);
  expect(isFound("[vsan] 25d8b159-948c/a.vmdk", "6000C2-00")).toBe(false);
  expect(isFound("[other] kubevols/a.vmdk", "6000C2-9A")).toBe(false);
});

test("a disk is known behind the file that a snapshot of its VM has put in front of it", () => {
  const backing = { fileName: "[ds] fcd/a-000001.vmdk", parent: { fileName: "[ds] fcd/a.vmdk" } };
  const isFound = (path) => Boolean(deviceFor({ firstClassId: "a", path }, [{ $type: "VirtualDisk", backing }]));
  expect(["[ds] fcd/a.vmdk", "[ds] fcd/b.vmdk", undefined].map(isFound)).toEqual([true, false, false]);
});

test("an NVMe controller gets no disk and takes no SCSI bus, though it has a sharedBus", () => {
  const changes = new DeviceChanges([{ $type: "VirtualNVMEController", key: 9, busNumber: 0, sharedBus: "noSharing" }]);
  changes.include({ operation: "add", disk: { path: "[ds] a.vmdk", bytes: GIB } });
  const [controller, disk] = changes.specs.map(({ device }) => device);
  expect(controller).toMatchObject({ $type: "ParaVirtualSCSIController", busNumber: 0 });
  expect(disk.controllerKey).toBe(controller.key);
});

describe("changes that wait for one VM", () => {
  test("fill its four controllers in a few requests, and the sixtieth disk is refused", async () => {
    const { vcenter, attach, detach } = await setUp({ taskMs: 300 });
    const [vm, disks] = [await vcenter.addVm(), await times(60, vcenter.plant)];
    const results = await Promise.allSettled(disks.map((disk) => attach(disk, vm)));
    const refused = results.filter(({ status }) => status === "rejected");
    expect(refused).toMatchObject([
      { reason: { code: "NodeFull", message: expect.stringContaining("no free SCSI unit") } },
    ]);
    expect(results.map(({ value }) => value?.diskUUID)).toEqual(disks.map(({ wwn }) => wwn));
    expect(reconfigures(vcenter).length).toBeLessThan(15);

    await Promise.all(disks.map((disk) => detach(disk, vm)));
    expect(disks.flatMap(({ holders }) => holders)).toEqual([]);
    expect(vcenter.volumes()).toHaveLength(60);
  });

  test("go as one if they are asked for at once, though the VM is idle", async () => {
    const { vcenter, attach } = await setUp();
    const [vm, disks] = [await vcenter.addVm(), await times(3, vcenter.plant)];
    await Promise.all(disks.map((disk) => attach(disk, vm)));
    expect(reconfigures(vcenter)).toMatchObject([{ changes: 3 }]);
  });

  /** Queues the changes behind someone else's task, so that they are sure to be taken together. */
  async function together(vcenter, vm, changes) {
    const [end, calls] = [await vcenter.occupyVm(vm), changes.map(([, overrides]) => newCall(overrides))];
    const results = Promise.allSettled(changes.map(([change], index) => change(calls[index])));
    const isTold = ({ said }) => said.some((words) => /is busy with task-\d+ \(VirtualMachine.relocate\)/.test(words));
    await until("each wait to be explained", () => calls.every(isTold));
    await end();
    return results;
  }

  test("outwait another's task and go as one, without one that is vetoed or bound to fail", async () => {
    const { vcenter, attach, detach } = await setUp();
    const [vm, other] = await times(2, vcenter.addVm);
    const [coming, going, vetoed, held] = await times(4, vcenter.plant);
    await vcenter.attachBehindBack(going.id, vm);
    await vcenter.attachBehindBack(held.id, other);
    const veto = new Error("no longer wanted");
    const results = await together(vcenter, vm, [
      [(call) => attach(coming, vm, call)],
      [(call) => detach(going, vm, call)],
      [(call) => attach(vetoed, vm, call), { confirm: () => Promise.reject(veto) }],
      [(call) => attach(held, vm, call)],
    ]);
    const done = { status: "fulfilled" };
    expect(results).toMatchObject([done, done, { reason: veto }, { reason: { code: "InUse" } }]);
    expect(reconfigures(vcenter)).toMatchObject([{ changes: 2 }]);
  });

  test("are confirmed again if one confirmation was slow", async () => {
    const { vcenter, attach, detach } = await setUp();
    const [vm, [slow, wantedAgain]] = [await vcenter.addVm(), await times(2, vcenter.plant)];
    await vcenter.attachBehindBack(wantedAgain.id, vm);
    let veto;
    const results = await together(vcenter, vm, [
      [
        (call) => attach(slow, vm, call),
        { confirm: async () => veto ?? sleep(1_100).then(() => (veto = new Error("in use"))) },
      ],
      [(call) => detach(wantedAgain, vm, call), { confirm: async () => veto && Promise.reject(veto) }],
    ]);
    expect(results).toMatchObject([{ status: "fulfilled" }, { reason: veto }]);
    expect(wantedAgain.holders).toEqual([vm.id]);
  });

  test("are sent singly after a failure, so that one bad disk holds up no other", async () => {
    const { vcenter, attach } = await setUp({ failedTasks: 2 });
    const [vm, disks] = [await vcenter.addVm(), await times(3, vcenter.plant)];
    vcenter.inject({ method: "ReconfigVM_Task", jobError: "The disk is corrupt.", count: 2 });
    const results = await together(
      vcenter,
      vm,
      disks.map((disk) => [(call) => attach(disk, vm, call)]),
    );
    expect(results.flatMap(({ reason }) => reason?.message ?? [])).toEqual([expect.stringContaining("is corrupt")]);
    expect(reconfigures(vcenter).map(({ changes }) => changes)).toEqual([3, 1, 1, 1]);
  });

  test("include a detach that follows a predecessor's attach, which is still running", async () => {
    const { vcenter, attach, reopen } = await setUp();
    const [vm, disk, call] = [await vcenter.addVm(), await vcenter.plant(), newCall()];
    vcenter.holdJobs();
    vcenter.inject({ method: "ReconfigVM_Task", drop: "after" });
    await failureOf(attach(disk, vm));
    const detached = reopen().detach(disk, vm, call);
    await until("the wait to be explained", () => call.said.length > 0);
    vcenter.releaseJobs();
    await detached;
    expect(vcenter.history.map(({ event }) => event)).toEqual(["planted", "attached", "detached"]);
  });

  test("are planned again if someone else reconfigured it first", async () => {
    const { vcenter, attach } = await setUp({ failedTasks: 1 });
    const [vm, [ours, theirs]] = [await vcenter.addVm(), await times(2, vcenter.plant)];
    vcenter.inject({ method: "ReconfigVM_Task", onArrival: () => vcenter.attachBehindBack(theirs.id, vm) });
    await attach(ours, vm);
    expect([ours.holders, theirs.holders]).toEqual([[vm.id], [vm.id]]);
  });
});

test("no attach is sent that vCenter would refuse, or that the guest could not use", async () => {
  const { vcenter, attach } = await setUp();
  const [disk, local, tracked] = [
    await vcenter.plant(),
    await vcenter.plant({ datastore: "local" }),
    await vcenter.plant(),
  ];
  await vcenter.setDisk(tracked.id, { changedBlockTrackingEnabled: true });
  for (const [volume, vm, words] of [
    [disk, { enableUuid: false }, /lacks disk.EnableUUID.*Power the VM off, add disk.EnableUUID = TRUE/],
    [disk, { status: "suspended" }, /is suspended.*Resume the VM/],
    [disk, { status: "disconnected" }, /is disconnected.*Reconnect its host/],
    [local, { host: 1 }, /cannot reach datastore local/],
    [tracked, {}, /changed block tracking on.*ctkEnabled/],
    [{ id: "[shared] kubevols/none.vmdk" }, {}, /is on none of the datastores/],
  ]) {
    expect(await explanationOf(attach(volume, await vcenter.addVm(vm)))).toMatch(words);
  }
  expect(vcenter.tasks).toEqual([]);
});

test("a VM on a host that vCenter has lost is not taken to be off", async () => {
  const { vcenter, attacher } = await setUp();
  const { id } = await vcenter.addVm({ status: "disconnected" });
  expect(await attacher.machine(id, newCall())).toMatchObject({ power: "busy", status: "disconnected" });
});

describe("a snapshot of a VM", () => {
  test("holds a first-class disk, which doctor reports, but not a plain VMDK", async () => {
    const { vcenter, backend, settings, create, attach, detach, grow } = await setUp();
    const [vm, volume, plain] = [
      await vcenter.addVm(),
      await create(),
      await vcenter.plant({ file: "kubevols/a.vmdk" }),
    ];
    const problems = async () =>
      (await backend.check(settings, newCall({ nodes: () => [{ systemUuid: vm.id }] }))).filter(({ ok }) => !ok);
    await Promise.all([attach(volume, vm), attach(plain, vm)]);
    await vcenter.snapshotVm(vm);
    await detach(plain, vm);
    for (const change of [() => detach(volume, vm), () => grow(volume, 2 * GIB)]) {
      expect(await explanationOf(change)).toMatch(/a snapshot of VM .* has it.*Delete the VM's snapshots.*not revert/);
    }
    expect(await problems()).toMatchObject([{ subject: "vm snapshots", detail: expect.stringContaining(vm.name) }]);
    await vcenter.removeVmSnapshots(vm);
    await detach(volume, vm);
    expect([await problems(), vcenter.volumes().flatMap(({ holders }) => holders)]).toEqual([[], []]);
  });

  test("does not hold a disk that came later, under the key of one that it left out", async () => {
    const { vcenter, attach, detach } = await setUp();
    const [[vm, other], [old, later]] = [await times(2, vcenter.addVm), await times(2, vcenter.plant)];
    const lastKey = async () => (await vcenter.devices(vm)).at(-1).key;
    await vcenter.attachBehindBack(old.id, vm, { diskMode: "independent_persistent" });
    const key = await lastKey();
    await vcenter.snapshotVm(vm);
    await detach(old, vm);
    await Promise.all([attach(old, other), attach(later, vm)]);
    expect(await lastKey()).toBe(key);
    await detach(later, vm);
    expect([old.holders, later.holders]).toEqual([[other.id], []]);
  });

  test("keeps a disk that the VM has lost from being attached, grown or deleted", async () => {
    const { vcenter, create, attach, grow, remove } = await setUp();
    const [[vm, other], volume] = [await times(2, vcenter.addVm), await create()];
    await attach(volume, vm);
    await vcenter.snapshotVm(vm);
    await vcenter.detachBehindBack(volume.id, vm);
    for (const change of [() => attach(volume, other), () => grow(volume, 2 * GIB), () => remove(volume)]) {
      expect(await explanationOf(change)).toContain(`a snapshot of VM ${vm.name} still has it`);
    }
    await vcenter.removeVmSnapshots(vm);
    await remove(volume);
    expect(vcenter.volumes()).toEqual([]);
  });
});

test("a disk that an earlier release attached as independent grows and moves, and can then be snapshotted", async () => {
  const { vcenter, create, attach, detach, grow, snapshot, diskOf } = await setUp();
  const [[vm, other], volume] = [await times(2, vcenter.addVm), await create()];
  await vcenter.attachBehindBack(volume.id, vm, { diskMode: "independent_persistent" });
  expect(await attach(volume, vm)).toMatchObject({ diskUUID: diskOf(volume).wwn });
  await vcenter.snapshotVm(vm);
  await grow(volume, 2 * GIB);
  expect(diskOf(volume)).toMatchObject({ size: 2 * GIB, holders: [vm.id], mode: "independent_persistent" });
  for (const copy of [() => snapshot(volume), () => create({ source: { kind: "volume", ...volume } })]) {
    expect(await explanationOf(copy)).toMatch(/as an independent disk, which snapshots leave out.*Stop the pod/);
  }
  await detach(volume, vm);
  await attach(volume, other);
  expect(await snapshot(volume)).toMatchObject({ sourceId: volume.id });
  expect(diskOf(volume)).toMatchObject({ holders: [other.id], mode: "persistent" });
});

test("a disk is grown through its node's VM while a backup proxy reads it", async () => {
  const { vcenter, create, grow } = await setUp();
  const [proxy, vm, volume] = [await vcenter.addVm(), await vcenter.addVm(), await create()];
  await vcenter.attachBehindBack(volume.id, proxy, { diskMode: "independent_nonpersistent" });
  await vcenter.attachBehindBack(volume.id, vm);
  await grow(volume, 2 * GIB);
  const sizes = [proxy, vm].map(async (one) => (await vcenter.devices(one)).at(-1).capacityInKB * 1024);
  expect(await Promise.all(sizes)).toEqual([GIB, 2 * GIB]);
});

test("an attached disk grows through its VM, once", async () => {
  const { vcenter, create, attach, grow, diskOf } = await setUp();
  const [vm, volume] = [await vcenter.addVm(), await create()];
  const before = await attach(volume, vm);
  for (const bytes of [2 * GIB, 2 * GIB]) expect((await grow(volume, bytes)).bytes).toBe(2 * GIB);
  expect(diskOf(volume)).toMatchObject({ size: 2 * GIB, holders: [vm.id] });
  expect(await attach(volume, vm)).toEqual(before);
  expect(reconfigures(vcenter)).toHaveLength(2);
});

test("a search for holders reads the devices of only the VMs that have changed", async () => {
  const { vcenter, attacher, sent } = await setUp();
  const [[holder, ...others], disk] = [await times(5, vcenter.addVm), await vcenter.plant()];
  expect(await attacher.holders(disk.id, newCall())).toEqual([]);
  await vcenter.attachBehindBack(disk.id, holder);
  vcenter.requests.length = 0;
  expect(await attacher.holders(disk.id, newCall())).toMatchObject([{ id: holder.id }]);
  const isRead = ({ ref }) => sent("RetrievePropertiesEx").some(({ text }) => text.includes(`>${ref.id}<`));
  expect([holder, ...others].filter(isRead)).toEqual([holder]);
});

test("a disk that is asked for by its path and by its id at once goes to one VM", async () => {
  const { vcenter, attacher } = await setUp();
  const [disk, vms] = [await vcenter.plant(), await times(2, () => vcenter.addVm({ status: "down" }))];
  const results = await Promise.allSettled(
    [disk.id, disk.path].map((volumeId, index) =>
      attachInTurn(attacher, { volumeId, machineId: vms[index].id, readOnly: false, isShared: false }, newCall()),
    ),
  );
  expect(results.flatMap(({ reason }) => reason?.code ?? [])).toEqual(["InUse"]);
  expect(disk.holders).toHaveLength(1);
});

test("a VM that only the disk's record of consumers names is a holder, and is not taken for deleted", async () => {
  const { vcenter, attacher, attach, detach } = await setUp();
  const [[hidden, other], disk] = [await times(2, vcenter.addVm), await vcenter.plant()];
  await vcenter.setDisk(disk.id, { consumerId: [{ id: hidden.id }] });
  expect(await attacher.holders(disk.id, newCall())).toEqual([]);
  vcenter.hideVm(hidden);
  expect(await attacher.holders(disk.id, newCall())).toMatchObject([{ id: hidden.id, power: "busy" }]);
  for (const change of [() => attach(disk, other), () => detach(disk, hidden)]) {
    expect(await explanationOf(change)).toContain("not visible to this user");
  }
  const target = { volumeId: disk.id, machineId: hidden.id, machineHandle: hidden.ref.id };
  expect(await attacher.wasDeleted(target, newCall())).toBe(false);
});

test.for([false, null])("a disk whose keepAfterDeleteVm is %s gets the flag before it is attached", async (flag) => {
  const { vcenter, attach, detach } = await setUp();
  const [vm, disk] = [await vcenter.addVm(), await vcenter.plant()];
  await vcenter.setDisk(disk.id, { keepAfterDeleteVm: flag });
  await attach(disk, vm);
  await detach(disk, vm);
  await attach(disk, vm);
  const changes = vcenter.requests.map(({ method }) => method).filter((method) => /_Task$|Flags$/.test(method));
  expect(changes).toEqual(["SetVStorageObjectControlFlags", ...Array(3).fill("ReconfigVM_Task")]);
});

test("an unknown task on a VM is waited for only once vCenter has refused a change because of it", async () => {
  const { vcenter, attach, detach } = await setUp({ failedTasks: 1 });
  const [vm, disk] = [await vcenter.addVm(), await vcenter.plant()];
  const endBackup = await vcenter.occupyVm(vm, "backupJob", { isExclusive: false });
  await attach(disk, vm);
  await endBackup();

  const [end, call] = [await vcenter.occupyVm(vm, "somethingNew"), newCall()];
  const detaching = detach(disk, vm, call);
  await until("the warning", () => call.said.some((words) => words.includes("somethingNew")));
  await end();
  await detaching;
  expect(disk.holders).toEqual([]);
});
