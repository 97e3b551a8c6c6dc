import { randomUUID } from "node:crypto";
import { describe, expect, test } from "vitest";
import { deferred } from "../../../src/base/async.ts";
import { GIB } from "../../../src/base/quantity.ts";
import { sleep, until } from "../../support/wait.ts";
import { failureOf } from "../calls.ts";
import { job, setUp } from "./setup.ts";

async function withDisk(options) {
  const rig = await setUp(options);
  const volume = await rig.create();
  const vm = rig.engine.addVm({ name: "worker-1" });
  rig.engine.requests.length = 0;
  const { attacher } = rig.backend;
  return {
    ...rig,
    volume,
    vm,
    disk: rig.engine.volumes()[0],
    attach: (call) => attacher.attach(volume.id, vm.id, job(call)),
    detach: () => attacher.detach(volume.id, vm.id, job()),
    remove: (call) => rig.backend.volumes.remove(volume, job(call)),
    grow: (bytes, call) => rig.backend.expander.expand(volume, bytes, job(call)),
  };
}

describe("remove", () => {
  test.each([
    ["up", true],
    ["down", true],
    ["up", false],
  ])("sends no DELETE while a VM that is %s holds the disk (active: %s)", async (status, active) => {
    const { engine, volume, vm, remove, sent } = await withDisk();
    await engine.attachBehindBack(volume.id, vm.id, { active });
    vm.status = status;
    const failure = await failureOf(remove());
    expect(failure).toMatchObject({ code: "InUse", message: expect.stringContaining(`VM worker-1 (${vm.id}`) });
    expect(failure.retryAfterMs).toBeGreaterThan(0);
    expect(sent("DELETE")).toEqual([]);
  });

  test("sees a holder that came while it queued", async () => {
    const { engine, volume, vm, remove, sent } = await withDisk();
    const confirm = () => sleep(300).then(() => engine.attachBehindBack(volume.id, vm.id, { active: false }));
    expect((await failureOf(remove({ confirm }))).code).toBe("InUse");
    expect(sent("DELETE")).toEqual([]);
  });

  test("confirms again before it replays a DELETE with a new token", async () => {
    const { engine, remove, disk } = await withDisk();
    const veto = new Error("the policy changed");
    const confirm = async () => {
      if (engine.logins.accepted > 1) throw veto;
      engine.dropTokens();
    };
    await expect(remove({ confirm })).rejects.toBe(veto);
    expect(disk.status).toBe("ok");
  });

  test.each([false, true])("proves nothing as a filtered user (disk hidden: %s)", async (hidden) => {
    const { engine, backend, volume, vm, disk, remove, detach, sent } = await withDisk();
    await engine.attachBehindBack(volume.id, vm.id, { active: false });
    disk.hidden = hidden;
    engine.isAdmin = false;
    for (const work of [remove, detach, () => backend.attacher.holders(volume.id, job())]) {
      expect(await failureOf(work)).toMatchObject({ code: "Permission", fix: expect.stringContaining("StorageAdmin") });
    }
    expect(sent("DELETE")).toEqual([]);
  });

  test.each([
    { status: 404, html: "Not Found" },
    { status: 500, detail: "[General command validation failure.]" },
    { status: 200, json: {} },
    { drop: "before" },
  ])("does not take %j for gone", async (answer) => {
    const { engine, remove } = await withDisk();
    engine.inject({ method: "GET", path: "/disks/:id", ...answer });
    expect((await failureOf(remove())).outcome).toBe("known");
    expect(engine.volumes()).toHaveLength(1);
  });

  test("does not take a disk of a detached domain for gone", async () => {
    const { engine, volume, remove } = await withDisk();
    await engine.removeBehindBack(volume.id);
    engine.domains[0].status = "unattached";
    expect((await failureOf(remove())).code).toBe("NotFound");
  });

  test("waits out a lock that outlives ok, and resolves only when the disk is gone", async () => {
    const { engine, remove, disk, sent } = await withDisk({ lockMs: 60 });
    disk.engineLocks++;
    const removed = remove();
    await until("a refusal", () => sent("DELETE")[0]?.status === 409);
    disk.engineLocks--;
    await removed;
    expect(engine.volumes()).toEqual([]);
  });

  test("reports a delete that ends illegal, and finishes it the next time", async () => {
    const { engine, remove } = await withDisk();
    engine.failNextDelete();
    expect((await failureOf(remove())).message).toContain("illegal");
    await remove();
    expect(engine.volumes()).toEqual([]);
  });

  test.each(["", "..", "?search=*"])("never puts the id %j in a path", async (id) => {
    const { engine, backend, volume } = await withDisk();
    expect(await backend.volumes.get(id, job())).toBeUndefined();
    expect((await failureOf(backend.volumes.remove({ ...volume, id, location: id }, job()))).code).toBe("NotFound");
    expect(engine.requests).toEqual([]);
  });
});

describe("attach", () => {
  test("plugs the disk into the named VM only, once, in any letter case", async () => {
    const { engine, backend, volume, vm, disk, attach, sent } = await withDisk();
    engine.addVm({ name: "control-plane" });
    await backend.attacher.attach(volume.id, vm.id.toUpperCase(), job());
    await attach();
    expect([...disk.attachments]).toEqual([[vm.id, { active: true, readOnly: false, interface: "virtio_scsi" }]]);
    expect(sent("POST").map(({ status }) => status)).toEqual([201, 409]);
    expect(await backend.attacher.holders(volume.id, job())).toEqual([
      { id: vm.id, name: vm.name, status: "up", power: "up" },
    ]);
  });

  test.each(["up", "down"])("names another holder that is %s, and sends nothing", async (status) => {
    const { engine, volume, attach } = await withDisk();
    await engine.attachBehindBack(volume.id, engine.addVm({ name: "backup", status }).id, { active: false });
    expect(await failureOf(attach())).toMatchObject({ code: "InUse", message: expect.stringContaining("VM backup") });
    expect(engine.requests.filter(({ method }) => method !== "GET")).toEqual([]);
  });

  test("names a holder that won the race", async () => {
    const { engine, volume, attach, sent } = await withDisk();
    const rival = engine.addVm({ name: "backup" });
    const sentOne = until("the attach", () => sent("POST").length);
    engine.inject({ method: "POST", arriveAfter: sentOne.then(() => engine.attachBehindBack(volume.id, rival.id)) });
    expect((await failureOf(attach())).message).toContain("VM backup");
    expect(sent("POST")).toHaveLength(1);
  });

  test("activates an inactive attachment", async () => {
    const { engine, volume, vm, disk, attach } = await withDisk();
    await engine.attachBehindBack(volume.id, vm.id, { active: false, readOnly: true });
    await attach();
    expect(disk.attachments.get(vm.id)).toMatchObject({ active: true, readOnly: false });
  });

  test("does not pass off a read-only attachment as writable", async () => {
    const { vm, disk, attach } = await withDisk();
    await attach({ readOnly: true });
    expect(disk.attachments.get(vm.id).readOnly).toBe(true);
    expect((await failureOf(attach())).code).toBe("Conflict");
  });

  test("waits out both kinds of lock, and says so", async () => {
    const { vm, disk, attach, sent } = await withDisk();
    Object.assign(disk, { status: "locked", engineLocks: 1 });
    const attached = attach({ progress: () => (disk.status = "ok") });
    await until("a refusal", () => sent("POST")[0]?.status === 409);
    disk.engineLocks = 0;
    await attached;
    expect(disk.holders).toEqual([vm.id]);
  });

  test("survives a lost reply, and passes on the host's refusal", async () => {
    const { engine, vm, disk, attach } = await withDisk();
    engine.hooks = { plugged: () => Promise.reject(new Error("no device")) };
    expect((await failureOf(attach())).message).toContain("Failed to hot-plug disk");
    engine.hooks = {};
    engine.inject({ method: "POST", drop: "after" });
    await attach();
    expect(disk.holders).toEqual([vm.id]);
  });

  test("does not take a predecessor's plug that is still running for done", async () => {
    const { engine, vm, disk, attach, sent } = await withDisk();
    const [plug, predecessor] = [deferred(), new AbortController()];
    engine.hooks = { plugged: () => plug.promise };
    const cutOff = attach({ signal: predecessor.signal }).catch(() => undefined);
    await until("the attachment to show", () => disk.attachments.get(vm.id)?.active);
    predecessor.abort();
    await cutOff;

    const attached = attach();
    await until("the lock to be met", () => sent("POST")[1]?.status === 409);
    engine.hooks = {};
    plug.reject(new Error("no device"));
    await attached;
    expect(sent("POST").at(-1).status).toBe(201);
    expect(disk.holders).toEqual([vm.id]);
  });

  test.each([
    "Snapshot is currently being created for VM a",
    "Disk a is being moved or copied",
    "VM a is being migrated",
  ])('waits out "%s"', async (words) => {
    const { engine, vm, disk, attach } = await withDisk();
    engine.inject({ method: "POST", detail: `[Cannot attach Virtual Disk. ${words}.]`, status: 409 });
    await attach();
    expect(disk.holders).toEqual([vm.id]);
  });

  test("tells a missing VM from a missing disk", async () => {
    const { engine, backend, volume, vm, attach } = await withDisk();
    await engine.removeVm(vm.id);
    expect(await backend.attacher.machine(vm.id, job())).toBeUndefined();
    expect(await failureOf(attach())).toMatchObject({ code: "NotFound", message: expect.stringContaining("no VM") });
    await engine.removeBehindBack(volume.id);
    expect(await backend.attacher.holders(volume.id, job())).toBeUndefined();
    expect(await failureOf(attach())).toMatchObject({ code: "NotFound", message: expect.stringContaining("no disk") });
  });
});

describe("detach", () => {
  test.each(["up", "down"])("frees the disk from a VM that is %s, once, and keeps it", async (status) => {
    const { engine, vm, attach, detach, sent } = await withDisk();
    await attach();
    vm.status = status;
    await detach();
    await detach();
    expect(sent("DELETE").map(({ query }) => query)).toEqual([{ detach_only: "true" }]);
    expect(engine.volumes()).toMatchObject([{ status: "ok", holders: [] }]);
  });

  test.each(["paused", "unknown", "not_responding", "migrating"])("explains a VM that is %s", async (status) => {
    const { vm, attach, detach, sent } = await withDisk();
    await attach();
    vm.status = status;
    await attach();
    const failure = await failureOf(detach());
    expect(failure).toMatchObject({ code: "Busy", message: expect.stringContaining(`worker-1 (${vm.id}, ${status})`) });
    expect(sent("DELETE")).toEqual([]);
  });

  test.each([false, true])("succeeds when the VM is gone (with its disks: %s)", async (withDisks) => {
    const { engine, vm, attach, detach } = await withDisk();
    await attach();
    await engine.removeVm(vm.id, { withDisks });
    await expect(detach()).resolves.toBeUndefined();
  });

  test("leaves the disk on another VM", async () => {
    const { backend, volume, vm, disk, attach } = await withDisk();
    await attach();
    await backend.attacher.detach(volume.id, randomUUID(), job());
    expect(disk.holders).toEqual([vm.id]);
  });

  test("says that a snapshot is in the way", async () => {
    const { disk, attach, detach } = await withDisk();
    await attach();
    disk.inSnapshot = true;
    expect((await failureOf(detach())).fix).toContain("snapshots");
  });
});

describe("expand", () => {
  test("grows an attached disk on the oldest supported engine, and reports the new size", async () => {
    const { disk, attach, grow } = await withDisk({ version: "4.4.7", lingerMs: 50 });
    await attach();
    expect((await grow(3 * GIB)).bytes).toBe(3 * GIB);
    expect(disk).toMatchObject({ size: 3 * GIB, status: "ok" });
  });

  test("does not take ok at the old size for success", async () => {
    const { engine, grow } = await withDisk();
    engine.failNextGrow();
    expect((await failureOf(grow(2 * GIB))).message).toContain("still has 1Gi");
  });

  test("grows once when the reply is lost", async () => {
    const { engine, backend, volume, grow, sent } = await withDisk();
    engine.inject({ method: "PUT", drop: "after" });
    expect((await failureOf(grow(2 * GIB))).outcome).toBe("unknown");
    await backend.expander.awaitEarlier(volume, { deadline: 0 }, job());
    expect((await grow(2 * GIB)).bytes).toBe(2 * GIB);
    expect(sent("PUT")).toHaveLength(1);
  });

  test("sends nothing after the deadline, nor for a renamed disk", async () => {
    const { disk, grow, sent } = await withDisk();
    expect((await failureOf(grow(2 * GIB, { deadline: 1 }))).code).toBe("Timeout");
    disk.name = "theirs";
    expect((await failureOf(grow(2 * GIB))).code).toBe("NotOwned");
    expect(sent("PUT")).toEqual([]);
  });
});

test("a retired driver's disk can be inspected, attached, grown and removed", async () => {
  const { engine, backend } = await setUp();
  const [{ id, name }, vm] = [engine.plant({ name: `pvc-${randomUUID()}`, format: "cow" }), engine.addVm()];
  const volume = await backend.volumes.get(id, job());
  expect(volume).toEqual({ id, name, location: engine.domains[0].id, bytes: GIB, access: expect.anything() });
  await backend.attacher.attach(id, vm.id, job());
  await backend.expander.expand(volume, 2 * GIB, job());
  await backend.attacher.detach(id, vm.id, job());
  await backend.volumes.remove(volume, job());
  expect(engine.history.map(({ event }) => event)).toEqual(["planted", "attached", "expanded", "detached", "deleted"]);
});

test("list takes the engine's empty answer, and skips what is not a data disk", async () => {
  const { engine, backend } = await setUp();
  expect((await backend.volumes.list(job())).items).toEqual([]);
  engine.plant({ name: "OVF_STORE", contentType: "ovf_store" });
  expect((await backend.volumes.list(job())).items).toEqual([]);
  engine.inject({ path: "/disks", status: 200, json: { disk: [{ id: randomUUID(), storage_type: "lun" }] } });
  expect((await backend.volumes.list(job())).items).toEqual([]);
});

test("a list of disks that is too large for one reply is read by storage domain", async () => {
  const { engine, backend } = await setUp({ domains: [{ name: "nfs" }, { name: "other" }], tls: false });
  // A few long descriptions make the reply as large as thousands of disks would.
  const description = "x".repeat(9 * 2 ** 20);
  const ids = ["nfs", "other"].map((domain) => engine.plant({ domain, description }).id);
  expect((await backend.volumes.list(job())).items.map(({ id }) => id)).toEqual(ids);
});

test("an empty reply is not taken for an empty list", async () => {
  const { engine, backend } = await setUp();
  engine.inject({ path: "/disks", status: 200, text: "" });
  expect(await failureOf(backend.volumes.list(job()))).toMatchObject({ code: "BadReply", outcome: "known" });
});
