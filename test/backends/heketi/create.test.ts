import { describe, expect, test } from "vitest";
import { deferred } from "../../../src/base/async.ts";
import { GIB } from "../../../src/base/quantity.ts";
import { selfSigned } from "../../support/certificates.ts";
import { until } from "../../support/wait.ts";
import { failureOf, newCall, newJob, newOwner } from "../calls.ts";
import { FILE, setUp } from "./rig.ts";

describe("creating", () => {
  test("a block volume has the contract's name, CHAP and portals, and costs three requests and a shared listing", async () => {
    const { heketi, backend, create } = await setUp({ pathPrefix: "/gluster" }, { hacount: "2" });
    const [owner, job] = [newOwner(), await newJob(backend)];
    heketi.requests.length = 0;
    const volume = await create({ owner, claim: "db.0", bytes: 1.5 * GIB }, job);
    const name = `blockvol_shop_db-0_${owner.tag}_${owner.uid}`;
    expect(heketi.requests).toHaveLength(4);
    expect(heketi.requests[1].body).toEqual({ name, size: 2, hacount: 2, auth: true });
    expect(heketi.requests[1].claims.exp).toBe(Math.floor(job.deadline / 1000));
    expect(volume.access).toMatchObject({ portals: heketi.hosts.slice(0, 2), chap: { password: heketi.secrets()[1] } });
  });

  test("a file volume takes the class's settings and host names", async () => {
    const parameters = { ...FILE, volumetype: "Disperse:2:1", volumeoptions: "a.b on,  c  1", snapfactor: "1.5" };
    const { create, sent } = await setUp({ hosts: ["a.test", "b.test", "c.test"] }, parameters);
    const volume = await create({ gid: 2001, claim: "c".repeat(253) });
    expect(sent("POST")[0].body).toMatchObject({ glustervolumeoptions: ["a.b on", "c 1"], snapshot: { factor: 1.5 } });
    expect(volume).toMatchObject({ gid: 2001, bytes: 2 * GIB, name: expect.stringMatching(/^vol_shop_c.{86}$/) });
    expect(volume.access).toEqual({
      kind: "gluster",
      volume: volume.name,
      servers: ["a.test", "b.test", "c.test"],
    });
  });

  test("a file name in use means that an earlier create exists", async () => {
    const [{ create }, owner] = [await setUp({}, FILE), newOwner()];
    await create({ owner });
    expect((await failureOf(create({ owner }))).outcome).toBe("unknown-delivered");
  });

  test.each([
    [{ status: 400, text: "validation failed" }, "known", /400: validation failed/],
    [{ status: 503, text: "Service disabled for maintenance" }, "known", /mode set normal/],
    [{ status: 500, text: "Failed to allocate new block volume: too small to host" }, "known", /1 GiB.*--block/],
    [{ status: 503, text: "upstream connect error" }, "unknown", /proxy/],
    [{ status: 404, html: "<h1>Id not found</h1>" }, "unknown", /HTML/],
    [{ status: 429, html: "<h1>Slow down</h1>" }, "unknown", /HTML/],
    [{ status: 307, headers: { location: "/blockvolumes" } }, "unknown", /redirect/],
    [{ status: 202, headers: { location: "/queue/../volumes" } }, "unknown", /no job to follow/],
    [{ status: 200, json: {} }, "unknown", /not Heketi's/],
    [{ body: "huge" }, "unknown", /16 MiB/],
    [{ drop: "after" }, "unknown", /broke off/],
    [{ forgetJob: true }, "unknown-delivered", /no longer knows/],
    [{ jobError: "" }, "unknown-delivered", /1 GiB block volume.*500 and gave no reason.*gluster-blockd/],
  ])("%j has the outcome %s", async (fault, outcome, words) => {
    const { heketi, create, sent } = await setUp();
    heketi.inject({ method: "POST", ...fault });
    const failure = await failureOf(create());
    expect(failure).toMatchObject({ outcome, explanation: expect.stringMatching(words) });
    expect(failure.retryAfterMs > 0).toBe("jobError" in fault);
    expect(sent("POST")).toHaveLength(1);
  });

  test.each([{ status: 200, json: { id: 1 } }, { status: 404, text: "Id not found" }, { drop: "before" }])(
    "%j after the job leaves a volume to be found",
    async (fault) => {
      const { heketi, create } = await setUp();
      heketi.inject({ path: "/blockvolumes/:id", ...fault });
      expect((await failureOf(create())).outcome).toBe("unknown-delivered");
    },
  );

  test("a slow job is explained, and followed through failed polls", async () => {
    const { heketi, backend, create, sent } = await setUp();
    const job = await newJob(backend);
    heketi.holdJobs();
    for (const fault of [{ drop: "before" }, { status: 500, html: "<p>" }, { status: 200, html: "<p>" }]) {
      heketi.inject({ path: "/queue/:id", ...fault });
    }
    const creating = create({}, job);
    await until("both explanations", () =>
      [/lost sight of Heketi's job/, /Waiting for Heketi's job/].every((words) => words.test(job.said)),
    );
    expect(job.endings).toBe(0);
    heketi.releaseJobs();
    const { id } = await creating;
    expect(heketi.volumes()).toMatchObject([{ id }]);
    expect(sent("POST")).toHaveLength(1);
  });

  test.each([
    ["block", {}, /insufficient block hosts online\. 3 nodes needed.*2 of 3 nodes online/],
    ["file", FILE, /No space\. 3 nodes needed.*2 of 3 nodes online/],
  ])("a %s volume short of nodes says how many, and is made when they return", async (_, parameters, words) => {
    const { heketi, create } = await setUp({}, parameters);
    heketi.setNodeOnline(1, false);
    await until("the count", async () => words.test((await failureOf(create())).message), { timeout: 10_000 });
    heketi.setNodeOnline(1, true);
    expect((await create()).bytes).toBe(GIB);
  });

  test("a hacount above three counts against the cluster's nodes", async () => {
    const { heketi, backend, settings } = await setUp({ hosts: [..."abcde"] }, { hacount: "5" });
    heketi.setNodeOnline(4, false);
    expect((await backend.check(settings, newCall())).filter(({ ok }) => !ok)).toMatchObject([
      { detail: expect.stringMatching(/^5 nodes needed.*4 of 5 nodes online/) },
    ]);
  });

  test("a full hosting volume is named as the cause of a failed expansion", async () => {
    const { backend, create } = await setUp({ hostingGib: 10 });
    const failure = await failureOf(backend.expander.expand(await create(), 20 * GIB, await newJob(backend)));
    expect(failure).toMatchObject({ code: "NoSpace", fix: expect.stringMatching(/block-hosting volume is full/) });
  });

  test("a busy Heketi is asked again, and a lasting 429 points at its operations", async () => {
    const { heketi, backend, create } = await setUp();
    heketi.inject({ method: "POST", status: 429, text: "Server busy. Retry operation later.", count: 3 });
    const job = await newJob(backend);
    await create({}, job);
    expect(job.said.filter((words) => /busy/.test(words))).not.toEqual([]);
    expect(backend.queue.limit).toBeLessThan(8);
    heketi.maxInFlight = 0;
    const failure = await failureOf(create({}, await newJob(backend, 2_500)));
    expect(failure).toMatchObject({ code: "Busy", outcome: "known", fix: expect.stringMatching(/operations list/) });
  });

  test("Heketi refuses a create that arrives after its deadline", async () => {
    const [{ heketi, create, sent }, arrival] = [await setUp(), deferred()];
    heketi.inject({ method: "POST", arriveAfter: arrival.promise });
    const failing = failureOf(create());
    await until("the request", () => sent("POST").length);
    heketi.skewMs = 12_000;
    arrival.resolve();
    expect(await failing).toMatchObject({ code: "Timeout", outcome: "known" });
    expect(heketi.volumes()).toEqual([]);
  });

  test("an absurd size is refused without a request", async () => {
    const { create, sent } = await setUp();
    expect((await failureOf(create({ bytes: 2 ** 60 }))).message).toMatch(/limit of 1Pi/);
    expect(sent("POST")).toEqual([]);
  });

  test("secrets that Heketi echoes stay out of the message", async () => {
    const { heketi, create } = await setUp();
    heketi.inject({ method: "POST", jobError: `${heketi.key} eyJhbGciOiJIUzI1NiJ9.e30.abc {"PASSWORD":"hunter2"}` });
    expect((await failureOf(create())).message).toMatch(/: \[hidden] \[hidden] {"PASSWORD":"\[hidden]"}$/);
  });
});

describe("connecting", () => {
  test.each([3_600_000, -3_600_000])("a clock that is %d ms off does no harm, and is reported", async (skewMs) => {
    const { backend, settings, create } = await setUp({ skewMs });
    expect((await create()).bytes).toBe(GIB);
    expect((await backend.check(settings, newCall())).filter(({ ok }) => !ok)).toMatchObject([{ subject: "clock" }]);
  });

  test("each fault of a certificate has its own fix, and a new CA works at once", async () => {
    const [first, second, misnamed] = [selfSigned(), selfSigned(), selfSigned("DNS:elsewhere.test")];
    const { heketi, open } = await setUp({ tls: first });
    const list = (secret) =>
      open({ key: heketi.key, ...secret })
        .volumes.list(newCall())
        .then(({ items }) => items);
    expect(await list({ "ca.crt": first.cert })).toEqual([]);
    expect(await list({ "insecure-skip-tls-verify": "True\n" })).toEqual([]);
    expect((await failureOf(list({}))).fix).toMatch(/not trusted.*ca\.crt.*storage\/heketi/);
    expect((await failureOf(list({ "ca.crt": second.cert }))).fix).toMatch(/not trusted/);
    expect((await failureOf(() => list({ "ca.crt": btoa(first.cert) }))).message).toMatch(/not a PEM/);
    heketi.replaceCertificate(second);
    expect(await list({ "ca.crt": second.cert })).toEqual([]);
    heketi.replaceCertificate(misnamed);
    expect((await failureOf(list({ "ca.crt": misnamed.cert }))).fix).toMatch(/another host name/);
  });

  test("a sole key may have any name; several need one called key", async () => {
    const { heketi, open } = await setUp();
    expect((await open({ admin: `${heketi.key}\n` }).volumes.list(newCall())).items).toEqual([]);
    expect((await failureOf(() => open({ a: "1", b: "2" }))).message).toMatch(/no value for "key" \(its keys: a, b\)/);
  });

  test("a class without a login works only with a Heketi that wants none", async () => {
    const { heketi, backend } = await setUp({}, { restauthenabled: "false" });
    expect((await failureOf(backend.volumes.list(newCall()))).fix).toMatch(/wants a login/);
    heketi.auth = false;
    expect((await backend.volumes.list(newCall())).items).toEqual([]);
  });

  test("block and file classes share one address's slots, however it is spelt", async () => {
    const { heketi, backend, open } = await setUp();
    expect(open(undefined, { ...FILE, resturl: `${heketi.url.toUpperCase()}//` }).queue).toBe(backend.queue);
  });

  test.each([
    [{ body: "endless" }, /did not finish answering/],
    [{ status: 200, html: "<html>" }, /HTML/],
    [{ status: 200, json: { clusters: "x" } }, /lacks a valid clusters/],
  ])("a probe answered with %j fails with a known outcome", async (fault, words) => {
    const { heketi, backend } = await setUp();
    heketi.inject(fault);
    expect(await failureOf(backend.ready(newCall()))).toMatchObject({
      outcome: "known",
      message: expect.stringMatching(words),
    });
  });

  test("a proxy's error makes the next claim wait for a probe", async () => {
    const { heketi, backend, create } = await setUp();
    await create();
    heketi.inject({ status: 503, text: "no healthy upstream", count: Infinity });
    await failureOf(create());
    expect(await failureOf(backend.ready(newCall()))).toMatchObject({ code: "Unreachable", outcome: "known" });
  });

  test("checks name an unknown cluster and a lack of nodes", async () => {
    const { heketi, backend, settings } = await setUp();
    const failed = async (changes) =>
      (await backend.check({ ...settings, ...changes }, newCall())).filter(({ ok }) => !ok);
    expect(await failed({ clusters: ["abc"] })).toMatchObject([{ fix: expect.stringContaining(heketi.clusterId) }]);
    heketi.setNodeOnline(0, false);
    expect(await failed()).toMatchObject([{ subject: "nodes" }, { subject: "free space" }]);
  });
});
