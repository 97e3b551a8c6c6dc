// What the proxy refuses on top of VMware's simulator. "No failed task" elsewhere means something only because of these.
import { expect, test } from "vitest";
import * as z from "zod/mini";
import { readConnection } from "../../../src/backends/vsphere/connection.ts";
import { Tasks } from "../../../src/backends/vsphere/tasks.ts";
import { Vcenter } from "../../../src/backends/vsphere/vcenter.ts";
import { credentialsOf } from "../../support/vsphere/simulator.ts";
import { failureOf, newCall } from "../calls.ts";
import { setUp } from "./setup.ts";

const connect = (vcenter) => new Vcenter(readConnection(credentialsOf(vcenter)), { observe() {} });

/** A client that looks before nothing. Each call resolves with "success", or with the type of the task's fault. */
async function careless(failedTasks) {
  const { vcenter } = await setUp({ failedTasks });
  const tasks = new Tasks(connect(vcenter));
  const run = (method, fields) =>
    tasks.run({ method, fields, guard() {}, purpose: "try" }, newCall()).then(
      () => "success",
      ({ type }) => type,
    );
  const reconfigure = (vm, spec) => run("ReconfigVM_Task", () => ({ _this: vm.ref, spec }));
  const adding = ({ path }, unitNumber = 1, more) => {
    const backing = { $type: "VirtualDiskFlatVer2BackingInfo", fileName: path, diskMode: "persistent" };
    const device = { $type: "VirtualDisk", key: -1, backing, controllerKey: 1000, unitNumber, capacityInKB: 0 };
    return { deviceChange: { operation: "add", ...more, device } };
  };
  const onDisk = (method, { id, datastore }, more) =>
    run(method, (session) => ({ _this: session.vStorageObjectManager, id: { id }, datastore: datastore.ref, ...more }));
  return { vcenter, reconfigure, adding, onDisk, disk: await vcenter.plant(), vm: await vcenter.addVm() };
}

test("a disk on a running VM goes on no other, and is neither deleted nor extended", async () => {
  const { vcenter, reconfigure, adding, onDisk, disk, vm } = await careless(3);
  const other = await vcenter.addVm();
  expect(await reconfigure(vm, adding(disk))).toBe("success");
  expect(await reconfigure(other, adding(disk))).toBe("GenericVmConfigFault");
  expect(await onDisk("DeleteVStorageObject_Task", disk)).toBe("InvalidState");
  expect(await onDisk("ExtendDisk_Task", disk, { newCapacityInMB: 2048 })).toBe("InvalidState");
  expect((await vcenter.recentTasks()).filter(({ state }) => state === "error")).toHaveLength(3);

  await vcenter.setVmStatus(vm, "down");
  expect(await reconfigure(other, adding(disk))).toBe("success");
});

test("reconfigures may neither overlap nor be stale", async () => {
  const { vcenter, reconfigure, adding, disk, vm } = await careless(2);
  vcenter.holdJobs();
  const both = [reconfigure(vm, adding(disk)), reconfigure(vm, adding(disk))];
  expect(await Promise.race(both)).toBe("TaskInProgress");
  vcenter.releaseJobs();
  expect(await Promise.all(both)).toContain("success");
  expect(await reconfigure(vm, { changeVersion: "1" })).toBe("ConcurrentAccess");
});

test("a disk needs a free, valid unit and a datastore that the host has", async () => {
  const { vcenter, reconfigure, adding, disk, vm } = await careless(5);
  for (const unit of [0, 7, 16]) expect(await reconfigure(vm, adding(disk, unit))).toBe("InvalidDeviceSpec");
  expect(await reconfigure(vm, adding(disk, 1, { fileOperation: "replace" }))).toBe("InvalidDeviceSpec");
  const [local, elsewhere] = [await vcenter.plant({ datastore: "local" }), await vcenter.addVm({ host: 1 })];
  expect(await reconfigure(elsewhere, adding(local))).toBe("InvalidDeviceSpec");
});

test("snapshots hold a disk, and it does not shrink", async () => {
  const { vcenter, reconfigure, onDisk, disk, vm } = await careless(3);
  expect(await onDisk("ExtendDisk_Task", disk, { newCapacityInMB: 1 })).toBe("InvalidArgument");
  await vcenter.snapshotDisk(disk.id);
  expect(await onDisk("DeleteVStorageObject_Task", disk)).toBe("InvalidState");
  await vcenter.attachBehindBack(disk.id, vm);
  await vcenter.snapshotVm(vm);
  const device = { $type: "VirtualDisk", key: (await vcenter.devices(vm)).at(-1).key, capacityInKB: 0 };
  expect(await reconfigure(vm, { deviceChange: { operation: "remove", device } })).toBe("InvalidDeviceSpec");
});

test("a disk in use is not cloned, and not snapshotted if it is independent", async () => {
  const { vcenter, onDisk, disk, vm } = await careless(2);
  await vcenter.attachBehindBack(disk.id, vm, { diskMode: "independent_persistent" });
  const backingSpec = { $type: "VslmCreateSpecDiskFileBackingSpec", datastore: disk.datastore.ref };
  expect(await onDisk("CloneVStorageObject_Task", disk, { spec: { backingSpec, name: "copy" } })).toBe("FileLocked");
  expect(await onDisk("VStorageObjectCreateSnapshot_Task", disk, { description: "now" })).toBe("InvalidState");
});

test("a reconfigure needs its privilege, and takes a disk's policy away unless it repeats it", async () => {
  const { reconfigure, adding, disk, vm } = await careless(1);
  [vm.lacks, disk.policy] = [["VirtualMachine.Config.AddExistingDisk"], "gold"];
  expect(await reconfigure(vm, adding(disk))).toBe("NoPermission");
  vm.lacks = [];
  expect([await reconfigure(vm, adding(disk)), disk.policy]).toEqual(["success", undefined]);
});

test("a request out of order is refused, and five wrong logins lock the account", async () => {
  const { vcenter } = await setUp();
  const misordered = ({ searchIndex }) => ({ _this: searchIndex, vmSearch: true, uuid: "u" });
  const refusal = await failureOf(connect(vcenter).call("FindAllByUuid", misordered, z.unknown(), newCall()));
  expect(refusal.type).toBe("InvalidRequest");
  vcenter.malformed.length = 0;

  for (let tries = 0; tries < 5; tries++) await failureOf(connect({ ...vcenter, password: "wrong" }).ready(newCall()));
  expect((await failureOf(connect(vcenter).ready(newCall()))).code).toBe("Credentials");
});
