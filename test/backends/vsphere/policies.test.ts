// A disk has what its class asks for from its create on, and keeps it through each reconfigure.
import { expect, test } from "vitest";
import { GIB } from "../../../src/base/quantity.ts";
import { OTHER_POLICY, POLICY } from "../../support/vsphere/simulator.ts";
import { newCall } from "../calls.ts";
import { setUp } from "./setup.ts";

const parameters = { storagePolicyName: POLICY.name };

test("a policy chooses the format of a new disk and of a clone, unless the class has a diskformat", async () => {
  const { create, reopen, diskOf } = await setUp({ parameters, policyFormats: { [POLICY.id]: "eagerZeroedThick" } });
  const volume = await create();
  const clone = await create({ source: { kind: "volume", ...volume } });
  const thin = await reopen({ ...parameters, diskformat: "thin" }).create();
  expect([volume, clone, thin].map((one) => diskOf(one).format)).toEqual([
    ...Array(2).fill("eagerZeroedThick"),
    "thin",
  ]);
});

test("a disk keeps its policy when it is attached and grown, and a loss is reported", async () => {
  const { vcenter, create, attach, detach, grow, diskOf } = await setUp({ parameters });
  const [vm, volume, call] = [await vcenter.addVm(), await create(), newCall({ progress: undefined })];
  await attach(volume, vm, call);
  await grow(volume, 2 * GIB);
  expect([diskOf(volume).policy, call.said]).toEqual([POLICY.id, []]);

  await detach(volume, vm);
  const onArrival = () => Object.assign(diskOf(volume), { policy: OTHER_POLICY.id, keepsPolicy: true });
  vcenter.inject({ method: "ReconfigVM_Task", onArrival });
  await attach(volume, vm, call);
  expect(call.said).toEqual([expect.stringContaining(`does not show storage policy ${POLICY.id}`)]);
});

test("a disk that vCenter has made without its policy is given it", async () => {
  const forgetful = { created: (disk) => void delete disk.policy };
  const { create, diskOf, sent } = await setUp({ parameters, hooks: forgetful });
  expect(diskOf(await create()).policy).toBe(POLICY.id);
  expect(sent("UpdateVStorageObjectPolicy_Task")).toHaveLength(1);
});

test("a disk is read back, and compared with its class", async () => {
  const { vcenter, backend, create, reopen } = await setUp({ parameters });
  const [volume, plain] = [await create(), await vcenter.plant({ datastore: "fast", file: "kubevols/a.vmdk" })];
  const misfit = (disk, other) => backend.describeMisfit(disk, reopen(other), newCall());
  expect(await misfit(volume, { ...parameters, datastore: "fast", diskformat: "thin" })).toBeUndefined();
  expect(await misfit(plain, { ...parameters, diskformat: "zeroedthick" })).toBeUndefined();
  expect(await misfit(volume, { datastore: "shared" })).toMatch(/is on datastore fast, and not on shared/);
  expect(await misfit(volume, { diskformat: "zeroedthick" })).toMatch(/is thin, and not zeroedthick/);
  expect(await misfit(volume, { storagePolicyName: OTHER_POLICY.name })).toMatch(/not have storage policy "VVol/);
});

test("a user who may not read policies still attaches and grows", async () => {
  const { vcenter, create, attach, grow, diskOf } = await setUp({ lacks: ["StorageProfile.View"] });
  const [vm, volume] = [await vcenter.addVm(), await create()];
  await attach(volume, vm);
  await grow(volume, 2 * GIB);
  expect(diskOf(volume)).toMatchObject({ size: 2 * GIB, holders: [vm.id] });
});

test("growth changes nothing of a device but its size", async () => {
  const { vcenter, create, grow } = await setUp();
  const [vm, volume] = [await vcenter.addVm(), await create()];
  await vcenter.attachBehindBack(volume.id, vm, { storageIOAllocation: { limit: 500 } });
  const { deviceInfo: _summary, ...before } = (await vcenter.devices(vm)).at(-1);
  expect(before.storageIOAllocation.limit).toBe("500");
  await grow(volume, 2 * GIB);
  const size = { capacityInKB: String((2 * GIB) / 1024), capacityInBytes: String(2 * GIB) };
  expect((await vcenter.devices(vm)).at(-1)).toMatchObject({ ...before, ...size });
});
