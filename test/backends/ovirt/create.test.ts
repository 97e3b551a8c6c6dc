import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { aliasOf, describe as descriptionOf, idOf, readMark } from "../../../src/backends/ovirt/identity.ts";
import { GIB } from "../../../src/base/quantity.ts";
import { until } from "../../support/wait.ts";
import { failureOf } from "../calls.ts";
import { job, many, newType, setUp, specOf } from "./setup.ts";

/** A disk as an earlier create left it. */
function plantOurs(engine, { owner }, generation, { ageMinutes = 0, ...fields } = {}) {
  const createdAt = new Date(Date.now() - ageMinutes * 60_000).toISOString();
  const description = `stowage:${owner.tag}:${owner.uid} ${createdAt} shop/data`;
  return engine.plant({ id: idOf("disk", owner, generation), name: aliasOf(owner), description, ...fields });
}

const ids = (volumes) => volumes.map(({ id }) => id);

describe("identity", () => {
  test("ids never change", () => {
    const owner = { tag: "0badcafe", uid: "7d1c1f0e-3b0a-4c56-9a51-2f6f3f1f8a10" };
    expect([idOf("disk", owner, 0), idOf("disk", owner, 1), idOf("image", owner, 0)]).toMatchInlineSnapshot(`
      [
        "d5311e70-7b6e-4f53-88e1-9aa73399ba78",
        "146f02dc-7101-4429-8257-53857f137a1f",
        "a8872266-757b-4627-8f1f-944eb6babbe9",
      ]
    `);
  });

  test("any claim name gives a legal description whose mark survives the on-storage cut", () => {
    const text = fc.string({ unit: "binary", maxLength: 700, size: "max" });
    const property = fc.property(text, text, (namespace, claim) => {
      const spec = specOf({ namespace, claim });
      const description = descriptionOf(spec);
      expect(description).toMatch(/^[ -~]{1,500}$/);
      expect(readMark(idOf("disk", spec.owner, 2), description.slice(0, 120)).owner).toEqual(spec.owner);
    });
    fc.assert(property, { seed: 1 });
  });
});

describe("create", () => {
  test.each([
    ["nfs", true, "raw", true, GIB + 2 ** 20],
    ["nfs", false, "raw", false, GIB + 2 ** 20],
    ["iscsi", true, "cow", true, GIB + 2 ** 20],
    ["iscsi", false, "raw", false, GIB + 2 ** 27],
  ])("on %s with thin %s makes a %s disk and reports its real size", async (domain, isThin, format, sparse, bytes) => {
    const { engine, backend } = await setUp();
    const spec = specOf({ domain, isThin, bytes: GIB + 1 });
    const volume = await backend.volumes.create(spec, job());
    expect(engine.volumes()).toMatchObject([{ id: volume.id, status: "ok", format, sparse, size: bytes }]);
    expect(engine.volumes()[0].description).toMatch(/^stowage:0a1b2c3d:.* shop\/data$/);
    expect(volume).toEqual({
      id: volume.id,
      name: `pvc-${spec.owner.uid}`,
      location: engine.domains.find(({ name }) => name === domain).id,
      bytes,
      owner: spec.owner,
      access: { kind: "disk" },
    });
  });

  test("a crowd of slow creates shares one search, and each still ends on a read of its own disk", async () => {
    const { engine, create, sent } = await setUp();
    engine.holdJobs();
    const creating = many(20, () => create());
    const isSearch = (request) => request.query.search === "status=locked";
    await until(
      "three searches in a row, with no disk read between them",
      () => sent("GET").length > 3 && sent("GET").slice(-3).every(isSearch),
      { timeout: 30_000 },
    );
    const from = sent("GET").length;
    engine.releaseJobs();
    const made = ids(await creating);
    const read = sent("GET")
      .slice(from)
      .map(({ path }) => path.split("/").at(-1));
    expect(read).toEqual(expect.arrayContaining(made));
    expect(engine.volumes().map(({ status }) => status)).toEqual(Array(20).fill("ok"));
  }, 60_000);

  test("finds a domain in any letter case or by id, and lists the valid ones for a wrong name", async () => {
    const domains = [{ name: "Fast" }, { name: "slow" }, { name: "isos", type: "iso" }];
    const { engine, create } = await setUp({ domains });
    expect((await create({ domain: "fast" })).location).toBe(engine.domains[0].id);
    expect((await create({ domain: engine.domains[1].id })).location).toBe(engine.domains[1].id);
    for (const domain of ["fsat", "*", "isos"]) {
      const failure = await failureOf(create({ domain }));
      expect(failure).toMatchObject({ code: "InvalidInput", outcome: "known" });
      expect(failure.fix).toContain("one of: Fast, slow.");
    }
  });

  test.each([
    [{ availableGib: 4 }, {}, "NoSpace", "Low disk space on Storage Domain nfs"],
    [{ status: "maintenance" }, {}, "Busy", "status is Maintenance"],
    [{ storage: "fcp" }, { bytes: 9000 * GIB }, "InvalidInput", "more than 8192 GiB"],
    [{}, { bytes: 1e21 }, "InvalidInput", "at most 1Pi"],
  ])("passes on the refusal for %o %o", async (domain, spec, code, words) => {
    const { engine, create } = await setUp({ domains: [{ name: "nfs", ...domain }] });
    const failure = await failureOf(create(spec));
    expect(failure).toMatchObject({ code, outcome: "known", message: expect.stringContaining(words) });
    expect(engine.volumes()).toEqual([]);
  });

  test("resolves only once the disk is unlocked, and says what it waits for", async () => {
    const { engine, backend } = await setUp();
    engine.holdJobs();
    const call = job();
    const status = backend.volumes.create(specOf(), call).then(() => engine.volumes()[0].status);
    await until("progress", () => call.said.length);
    engine.releaseJobs();
    expect(await status).toBe("ok");
    expect(call.said).toEqual([expect.stringContaining("finish creating disk pvc-")]);
  });

  test.each([
    ["vanish", "vanished"],
    ["illegal", "ended illegal"],
  ])("reports a create that ends in %s, leaves nothing, and works the next time", async (ending, words) => {
    const { engine, backend } = await setUp();
    const spec = specOf();
    engine.failNextCreate(ending);
    expect((await failureOf(backend.volumes.create(spec, job()))).message).toContain(words);
    expect(engine.volumes()).toEqual([]);
    const volume = await backend.volumes.create(spec, job());
    expect(ids(engine.volumes())).toEqual([volume.id]);
  });

  test("gives up on a disk that stays locked past its bound, then steps past it for good", async () => {
    const { engine, backend } = await setUp();
    const spec = specOf();
    engine.failNextCreate("locked");
    const first = failureOf(backend.volumes.create(spec, job()));
    const stuck = await until("the disk", () => engine.volumes()[0]);
    stuck.description = stuck.description.replace(/ \S+/, ` ${new Date(Date.now() - 16 * 60_000).toISOString()}`);
    expect((await first).message).toContain("has stayed locked");
    expect(await backend.volumes.find(spec.owner, job({ deadline: 0 }))).toEqual([]);

    const volume = await backend.volumes.create(spec, job());
    expect(ids(engine.volumes())).toEqual([stuck.id, volume.id]);
    stuck.status = "ok";
    expect(await backend.volumes.create(spec, job())).toEqual(volume);
  });

  test("gives a large preallocated disk longer", async () => {
    const { engine, backend, sent } = await setUp();
    const spec = specOf();
    const disk = plantOurs(engine, spec, 0, { status: "locked", ageMinutes: 60, sparse: false, size: 100 * GIB });
    const call = job();
    const volume = backend.volumes.create(spec, call);
    await until("progress", () => call.said.length);
    disk.status = "ok";
    expect((await volume).id).toBe(disk.id);
    expect(sent("POST")).toEqual([]);
  });

  test("steps past an illegal disk and deletes it", async () => {
    const { engine, backend } = await setUp();
    const spec = specOf();
    const illegal = plantOurs(engine, spec, 0, { status: "illegal" });
    const volume = await backend.volumes.create(spec, job());
    expect(volume.id).not.toBe(illegal.id);
    expect(ids(engine.volumes())).toEqual([volume.id]);
  });

  test("neither replaces nor deletes an illegal disk that a VM holds", async () => {
    const { engine, backend, sent } = await setUp();
    const spec = specOf();
    await engine.attachBehindBack(plantOurs(engine, spec, 0, { status: "illegal" }).id, engine.addVm().id);
    expect((await failureOf(backend.volumes.create(spec, job()))).message).toContain("illegal");
    expect([...sent("POST"), ...sent("DELETE")]).toEqual([]);
  });

  test("stops when every generation is stuck", async () => {
    const { engine, backend, sent } = await setUp();
    const spec = specOf();
    for (const generation of [0, 1, 2]) plantOurs(engine, spec, generation, { status: "locked", ageMinutes: 20 });
    expect((await failureOf(backend.volumes.create(spec, job()))).fix).toContain("unlock_entity.sh");
    expect(sent("POST")).toEqual([]);
  });

  test("ignores foreign disks with our name, a longer name or a copy of our description", async () => {
    const { engine, backend } = await setUp();
    const spec = specOf();
    const name = aliasOf(spec.owner);
    const foreign = [{ name }, { name: `${name}-2` }, { name, description: descriptionOf(spec) }].map(engine.plant);
    expect(await backend.volumes.find(spec.owner, job({ deadline: 0 }))).toEqual([]);
    const volume = await backend.volumes.create(spec, job());
    await backend.expander.expand(volume, 2 * GIB, job());
    expect(ids((await backend.volumes.list(job())).items.filter(({ owner }) => owner))).toEqual([volume.id]);
    await backend.volumes.remove(volume, job());
    expect(engine.volumes()).toEqual(foreign);
    expect(foreign.map(({ size }) => size)).toEqual([GIB, GIB, GIB]);
  });

  test.each([{ name: "theirs" }, { description: "theirs" }])("stops at a disk with our id and %o", async (fields) => {
    const { engine, backend, sent } = await setUp();
    const spec = specOf();
    plantOurs(engine, spec, 0, { status: "illegal", ...fields });
    expect((await failureOf(backend.volumes.create(spec, job()))).code).toBe("NotOwned");
    expect(await backend.volumes.find(spec.owner, job({ deadline: 0 }))).toEqual([]);
    expect([...sent("POST"), ...sent("DELETE")]).toEqual([]);
  });

  test("sends one request for simultaneous creates of one volume, and refuses a larger repeat", async () => {
    const { backend, sent } = await setUp();
    const spec = specOf();
    expect(new Set(ids(await many(5, () => backend.volumes.create(spec, job())))).size).toBe(1);
    expect((await failureOf(backend.volumes.create({ ...spec, bytes: 2 * GIB }, job()))).code).toBe("Conflict");
    expect(sent("POST")).toHaveLength(1);
  });

  test.each(["4.4.7", "4.5.5"])("two processes that race on %s end with one sound disk", async (version) => {
    const { engine, backend } = await setUp({ version });
    const spec = specOf();
    const bothSent = until("both requests", () => engine.requests.filter(({ body }) => body?.alias).length === 2);
    engine.inject({ method: "POST", path: "/disks", count: 2, arriveAfter: bothSent });
    const rival = await newType().open({}, engine.credentials);
    const [one, other] = await Promise.all([backend, rival].map((each) => each.volumes.create(spec, job())));
    expect(one).toEqual(other);
    expect(engine.volumes().map(({ corrupted }) => corrupted)).toEqual([undefined]);
  });

  test("carries on after a lost reply, and calls a lost request unknown", async () => {
    const { engine, create } = await setUp();
    engine.inject({ method: "POST", path: "/disks", drop: "before" });
    expect((await failureOf(create())).outcome).toBe("unknown");
    engine.inject({ method: "POST", path: "/disks", drop: "after" });
    const volume = await create();
    expect(ids(engine.volumes())).toEqual([volume.id]);
  });

  test("sends nothing after the deadline, nor to an engine that is too old", async () => {
    const late = await setUp();
    const failure = await failureOf(late.backend.volumes.create(specOf(), job({ deadline: Date.now() - 1 })));
    expect(failure).toMatchObject({ code: "Timeout", outcome: "known" });
    const old = await setUp({ version: "4.4.6" });
    expect((await failureOf(old.create())).fix).toContain("4.4.7");
    expect([...late.sent("POST"), ...old.sent("POST")]).toEqual([]);
  });

  test("stops waiting with the signal's reason", async () => {
    const { engine, backend } = await setUp();
    engine.holdJobs();
    const stop = new AbortController();
    const reason = new Error("lease lost");
    const call = job({ signal: stop.signal, progress: () => stop.abort(reason) });
    await expect(backend.volumes.create(specOf(), call)).rejects.toBe(reason);
  });
});

describe("find", () => {
  test("finds a create that arrives after its first look", async () => {
    const { engine, backend } = await setUp();
    const spec = specOf();
    const call = job({ deadline: Date.now() + 500, progress: () => engine.volumes()[0] ?? plantOurs(engine, spec, 0) });
    const found = await backend.volumes.find(spec.owner, call);
    expect(ids(found)).toEqual([idOf("disk", spec.owner, 0)]);
  });

  test("waits for a locked disk, and deletes it if it ends illegal", async () => {
    const { engine, backend } = await setUp();
    const spec = specOf();
    const disk = plantOurs(engine, spec, 1, { status: "locked" });
    expect(
      await backend.volumes.find(spec.owner, job({ deadline: 0, progress: () => (disk.status = "illegal") })),
    ).toEqual([]);
    expect(engine.volumes()).toEqual([]);
  });

  test("leaves alone an illegal disk that a record accounts for", async () => {
    const { engine, backend, sent } = await setUp();
    const spec = specOf();
    const disk = plantOurs(engine, spec, 0, { status: "illegal" });
    expect(await backend.volumes.find(spec.owner, job({ deadline: 0, isRecorded: (id) => id === disk.id }))).toEqual(
      [],
    );
    expect(sent("DELETE")).toEqual([]);
  });

  test("is not blocked by an illegal disk that the engine cannot delete", async () => {
    const { engine, backend } = await setUp();
    const spec = specOf();
    plantOurs(engine, spec, 0, { status: "illegal" });
    engine.failNextDelete();
    expect(await backend.volumes.find(spec.owner, job({ deadline: 0 }))).toEqual([]);
  });
});
