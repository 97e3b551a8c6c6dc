import { randomUUID } from "node:crypto";
import { describe, expect, test } from "vitest";
import { parseClass } from "../../../src/backends/class-config.ts";
import { createBackendTypes } from "../../../src/backends/table.ts";
import { parseId } from "../../../src/backends/vsphere/identity.ts";
import { GIB } from "../../../src/base/quantity.ts";
import { POLICY } from "../../support/vsphere/simulator.ts";
import { sleep, until } from "../../support/wait.ts";
import { failureOf, newCall, newJob, newOwner } from "../calls.ts";
import { setUp } from "./setup.ts";

const explanationOf = async (work) => (await failureOf(work)).explanation;
const nodesOn =
  (...vms) =>
  () =>
    vms.map(({ id }) => ({ systemUuid: id }));

describe("a class", () => {
  const parse = (parameters) => parseClass(createBackendTypes({ observe() {} }), parameters, "storage");

  test("is read as the in-tree plugin read it", () => {
    expect(parse({ DataStore: "cluster/ds 1", DiskFormat: "ZeroedThick", fstype: "EXT3" })).toMatchObject({
      backendType: { name: "vsphere" },
      endpoint: { secret: { namespace: "storage", name: "vsphere-config-secret" } },
      fsType: "ext3",
      settings: { datastore: "ds 1", format: "zeroedthick" },
    });
  });

  test.each([
    [{ hostfailurestotolerate: "1" }, /hostFailuresToTolerate is a vSAN attribute.*storagePolicyName/],
    [{ "csi.storage.k8s.io/fstype": "nfs4" }, /vSAN file share.*Keep VMware's driver/],
    [{ diskformat: "thick" }, /thin or zeroedthick or eagerzeroedthick/],
    [{ datastore: "ds:///vmfs/volumes/1/" }, /use datastoreurl/],
  ])("with %j is refused, with the alternative", async (parameters, words) => {
    expect(await explanationOf(() => parse({ backend: "vsphere", ...parameters }))).toMatch(words);
  });
});

describe("a new disk", () => {
  test("goes where a name, a URL or a policy says, in each format", async () => {
    const { vcenter, reopen, diskOf } = await setUp();
    const { url } = vcenter.datastore("local");
    for (const [parameters, name, format, policy] of [
      [{ datastore: "fast" }, "fast", "thin"],
      [{ datastoreurl: url, diskformat: "zeroedthick" }, "local", "lazyZeroedThick"],
      [{ datastoreurl: url.slice(0, -1), diskformat: "eagerzeroedthick" }, "local", "eagerZeroedThick"],
      [{ storagepolicyname: POLICY.name }, "fast", "thin", POLICY.id],
    ]) {
      const disk = diskOf(await reopen(parameters).create());
      expect(disk).toMatchObject({ datastore: { name }, format, policy, keepAfterDeleteVm: "true" });
    }
  });

  test("with nothing named goes to the roomiest datastore that all nodes share, though one is undiscovered", async () => {
    const { vcenter, create, diskOf } = await setUp({ parameters: {} });
    const vms = [await vcenter.addVm({ host: 0 }), await vcenter.addVm({ host: 1 }), { id: randomUUID() }];
    const chosen = async (nodes) => diskOf(await create({ nodes })).datastore.name;
    expect(await chosen(nodesOn(...vms))).toBe("shared");
    expect(await chosen(nodesOn(vms[0]))).toBe("shared");
    expect(await chosen(undefined)).toBe("shared");
    await vcenter.setDatastore("shared", { maintenanceMode: "inMaintenance" });
    expect(await chosen(nodesOn(...vms))).toBe("fast");
    await vcenter.setDatastore("shared", { maintenanceMode: "normal" });
    vcenter.datastore("shared").isForbidden = true;
    expect(await chosen(nodesOn(...vms))).toBe("fast");

    await vcenter.addDatastore({ name: "far", hosts: [2, 3] });
    const nodes = nodesOn(vms[0], await vcenter.addVm({ host: 2 }));
    expect(await explanationOf(create({ nodes }))).toMatch(/no datastore .* that every node's host has/);
  });

  test("tells datastores of one name apart by the nodes or the datacenter, or else refuses", async () => {
    const { vcenter, create, reopen, diskOf } = await setUp();
    const namesake = await vcenter.addDatastore({ name: "shared", hosts: [2, 3] });
    expect(await explanationOf(create())).toMatch(/several datacenters have a datastore shared/);
    expect(diskOf(await create({ nodes: nodesOn(await vcenter.addVm({ host: 2 })) })).datastore).toBe(namesake);
    expect(diskOf(await reopen(undefined, 'datacenters = "DC1"').create()).datastore).toBe(namesake);
    expect(await explanationOf(reopen(undefined, "datacenters = DC9").create())).toMatch(
      /no datacenter "DC9".*DC0, DC1/,
    );
  });

  test("is not asked for where vCenter would refuse it", async () => {
    const { vcenter, reopen } = await setUp();
    await vcenter.setDatastore("fast", { freeSpace: GIB / 2 });
    await vcenter.setDatastore("local", { accessible: false });
    for (const [parameters, words, spec] of [
      [{ datastore: "<none>" }, /no datastore "<none>".*shared, fast, local/],
      [{ datastoreurl: "ds:///vmfs/volumes/none/" }, /no datastore with the URL/],
      [{ storagePolicyName: "Gold & <Silver>" }, /no storage policy "Gold & <Silver>".*vSAN Default/],
      [{ storagePolicyName: POLICY.name, datastore: "shared" }, /shared does not satisfy.*It suits fast/],
      [{ datastore: "fast", diskformat: "zeroedthick" }, /fast has too little free space/],
      [{ datastore: "local" }, /local is not accessible/],
      [{ datastore: "shared" }, /larger than 62 TiB/, { bytes: 63 * 2 ** 40 }],
    ]) {
      const failure = await failureOf(reopen(parameters).create(spec));
      expect([failure.explanation, failure.outcome]).toEqual([expect.stringMatching(words), "known"]);
    }
    expect(vcenter.tasks).toEqual([]);
  });

  test("whose task fails is reported in vCenter's words", async () => {
    const { vcenter, create } = await setUp({ failedTasks: 1 });
    vcenter.inject({ method: "CreateDisk_Task", jobFault: "NoDiskSpace", jobError: "Insufficient disk space." });
    expect(await failureOf(create())).toMatchObject({
      code: "NoSpace",
      message: expect.stringMatching(/failed to create disk stowage-.* on shared: Insufficient disk space/),
    });
  });

  test("shares its polls with all others", async () => {
    const { vcenter, create, sent } = await setUp();
    vcenter.holdJobs();
    const made = Promise.all(Array.from({ length: 16 }, () => create()));
    const tasksAskedAfter = () => sent("RetrievePropertiesEx").map(({ text }) => text.split('type="Task"').length - 1);
    await until("one poll for most of them", () => Math.max(...tasksAskedAfter()) >= 15);
    vcenter.releaseJobs();
    await made;
  });
});

describe("a create that is still running after a restart", () => {
  async function interrupted() {
    const rig = await setUp();
    const [owner, crash] = [newOwner(), new AbortController()];
    const job = Object.assign(await newJob(rig.backend), { signal: crash.signal });
    rig.vcenter.holdJobs();
    const creating = rig.create({ owner }, job).catch(() => undefined);
    await until("the task's id", () => job.token?.includes("task-"));
    crash.abort();
    await creating;
    return { ...rig, owner, token: job.token, successor: rig.reopen().volumes };
  }

  test.each([
    ["by its recorded task", (token) => token, 0],
    ["by its name, if no task was recorded", (token) => token.split(" ")[0], 1],
    ["by its name, if the record names another task", () => "datastore-1 task-1", 1],
  ])("is waited for and found %s", async (_, recorded, outwaited) => {
    const { vcenter, successor, owner, token } = await interrupted();
    const call = newCall({ token: recorded(token) });
    const found = successor.find(owner, call);
    await until("the wait to be explained", () => call.said.some((words) => words.includes(token.split(" ")[1])));
    vcenter.releaseJobs();
    expect(await found).toMatchObject([{ owner, id: vcenter.volumes()[0].id }]);
    expect(call.said.filter((words) => words.includes("may be about this disk"))).toHaveLength(outwaited);
  });

  test("is not written off while its datastore is out of reach", async () => {
    const { vcenter, successor, owner, token } = await interrupted();
    vcenter.releaseJobs();
    await vcenter.idle();
    await vcenter.setDatastore("shared", { accessible: false });
    expect(await explanationOf(successor.find(owner, newCall({ token })))).toMatch(/may have made disk .* on shared/);
    expect(await successor.find(newOwner(), newCall({ token: vcenter.datastore("fast").ref.id }))).toEqual([]);
  });
});

describe("an existing disk", () => {
  test("is followed to another datastore", async () => {
    const { vcenter, create, attach, detach, grow, remove, diskOf } = await setUp();
    const [volume, vm] = [await create(), await vcenter.addVm()];
    await vcenter.moveDisk(volume.id, "fast");
    await attach(volume, vm);
    await detach(volume, vm);
    await vcenter.moveDisk(volume.id, "local");
    await grow(volume, 2 * GIB);
    expect(diskOf(volume).size).toBe(2 * GIB);
    await vcenter.moveDisk(volume.id, "fast");
    await remove(volume);
    expect(vcenter.volumes()).toEqual([]);
  });

  test("does not count as gone while a datastore that may have it is out of reach", async () => {
    const { vcenter, attacher, volumes, create, remove } = await setUp();
    const volume = await create();
    await vcenter.moveDisk(volume.id, "fast");
    await vcenter.setDatastore("fast", { accessible: false });
    expect(await explanationOf(remove(volume))).toMatch(/may be on a datastore that cannot be read: fast/);
    expect(await attacher.holders(volume.id, newCall())).toEqual([]);
    expect((await volumes.list(newCall())).unreadable).toMatchObject([{ id: "[fast]" }]);
  });

  test("is neither deleted nor grown while it has a snapshot, nor deleted under a VM that is hidden", async () => {
    const { vcenter, create, grow, remove } = await setUp();
    const [backedUp, used] = [await create(), await create()];
    await vcenter.snapshotDisk(backedUp.id);
    expect(await explanationOf(remove(backedUp))).toMatch(/not deleted, because it has snapshots/);
    expect(await explanationOf(grow(backedUp, 2 * GIB))).toMatch(/not grown, because it has snapshots/);
    await vcenter.setDisk(used.id, { consumerId: [{ id: "hidden" }] });
    expect(await explanationOf(remove(used))).toMatch(/attached to a VM that this user may not see/);
  });

  test("is not deleted if it was attached while the delete waited for its turn", async () => {
    const { vcenter, volumes, create } = await setUp();
    const [volume, vm] = [await create(), await vcenter.addVm({ status: "down" })];
    const confirm = () => vcenter.attachBehindBack(volume.id, vm).then(() => sleep(300));
    expect((await failureOf(volumes.remove(volume, newCall({ confirm })))).code).toBe("InUse");
  });

  test("is deleted once, if a predecessor's delete is still running", async () => {
    const { vcenter, create, remove, reopen } = await setUp();
    const [volume, job] = [await create(), newCall()];
    vcenter.holdJobs();
    vcenter.inject({ method: "DeleteVStorageObject_Task", drop: "after" });
    await failureOf(remove(volume));
    const removed = reopen().volumes.remove(volume, job);
    await until("the wait to be explained", () => job.said.length > 0);
    vcenter.releaseJobs();
    await removed;
    expect(vcenter.tasks.map(({ method }) => method)).toEqual(["CreateDisk_Task", "DeleteVStorageObject_Task"]);
  });
});

describe("a VMDK of the in-tree plugin", () => {
  test.each(["[ds 1] kubevols/My Disk.vmdk", "[cluster/ds 1] kubevols/My Disk.vmdk", " [ds 1]kubevols/My Disk\n"])(
    "has one id, though typed as %j",
    (typed) => expect(parseId(typed)).toBe("[ds 1] kubevols/My Disk.vmdk"),
  );

  test("is attached, detached and deleted by its path, but not grown", async () => {
    const { vcenter, volumes, attach, detach, grow, remove } = await setUp();
    const [disk, vm] = [await vcenter.plant({ file: "kubevols/R&D <1>.vmdk" }), await vcenter.addVm()];
    const volume = await volumes.get(disk.path, newCall());
    expect(await attach(volume, vm)).toMatchObject({ diskUUID: disk.wwn });
    expect((await failureOf(remove(volume))).code).toBe("InUse");
    expect(await explanationOf(grow(volume, 2 * GIB))).toContain(
      `govc disk.register -ds 'shared' 'kubevols/R&D <1>.vmdk' '${disk.path}'`,
    );
    await detach(volume, vm);
    await remove(volume);
    await remove(volume);
    expect(vcenter.volumes()).toEqual([]);
  });

  test("that VMware's driver registered is followed by its name, and deleted as a first-class disk", async () => {
    const { vcenter, volumes, remove, sent } = await setUp();
    const path = "[shared] kubevols/migrated.vmdk";
    const disk = await vcenter.plant({ name: path, datastore: "fast" });
    const volume = await volumes.get(path, newCall());
    expect(volume).toMatchObject({ id: path, bytes: GIB, aliases: [disk.id, disk.path] });
    expect((await volumes.get(disk.id, newCall())).aliases).toContain(path);
    await remove(volume);
    expect(sent("DeleteVStorageObject_Task")).toHaveLength(1);
  });

  test("that was registered under a random name is followed past a snapshot, and by its recorded id past a move", async () => {
    const { vcenter, reopen } = await setUp();
    const disk = await vcenter.plant({ name: "5c1f6a3e-by-the-driver" });
    const { path } = disk;
    disk.deltaPath = path.replace(".vmdk", "-000001.vmdk");
    expect((await reopen().volumes.get(path, newCall())).aliases).toContain(disk.id);

    const moved = await vcenter.plant({ name: "7d2e-by-the-driver" });
    const oldPath = moved.path;
    await vcenter.moveDisk(moved.id, "fast");
    const { backend, volumes } = reopen();
    backend.useRecordedNames({
      onPVs: (id) => (id === oldPath ? [oldPath, moved.id] : []),
      byReplacedDriver: async () => [],
    });
    expect(await volumes.get(oldPath, newCall())).toMatchObject({ id: oldPath, aliases: [moved.id, moved.path] });
  });
});

describe("a disk that is not found is not taken for gone", () => {
  test("while a VM still has it", async () => {
    const { vcenter, create, remove } = await setUp();
    const [volume, vm] = [await create(), await vcenter.addVm()];
    await vcenter.attachBehindBack(volume.id, vm.id);
    await vcenter.unlistDisk(volume.id);
    expect(await explanationOf(remove(volume))).toMatch(new RegExp(`${vm.name}.* still has it`));
  });

  test("while a datastore that is out of reach does not show its URL", async () => {
    const { vcenter, create, reopen } = await setUp({ parameters: { datastore: "local" } });
    const volume = await create();
    await vcenter.setDatastore("local", { accessible: false });
    await vcenter.hideUrl("local");
    expect(await explanationOf(reopen().remove(volume))).toMatch(/may be on a datastore that cannot be read: local/);
  });
});

test("a search waits for no task that cannot be its own create", async () => {
  const { vcenter, backend, volumes, create } = await setUp();
  const [{ id: sourceId }, vm] = [await create(), await vcenter.addVm()];
  for (const name of ["createSnapshot", "cloneVStorageObject"]) await vcenter.occupyVm(vm, name);
  const call = newCall({ sourceId });
  expect([await volumes.find(newOwner(), call), await backend.snapshots.find(newOwner(), call)]).toEqual([[], []]);
});
