import { describe, expect, test } from "vitest";
import { deferred } from "../../../src/base/async.ts";
import { GIB } from "../../../src/base/quantity.ts";
import { until } from "../../support/wait.ts";
import { failureOf, newCall, newJob, newOwner, timeAt } from "../calls.ts";
import { FILE, setUp } from "./rig.ts";

const told = (call, words) => until(`the user to be told ${words}`, () => words.test(call.said));

test("a listing says how far it has come", async () => {
  const [{ heketi, backend }, told] = [await setUp(), []];
  for (const name of ["one", "two", "three"]) heketi.plant({ name });
  await backend.volumes.list(newCall({ count: (begun, total) => told.push(`${begun} of ${total}`) }));
  expect(told).toEqual(["1 of 3", "2 of 3", "3 of 3"]);
});

describe("settling a create", () => {
  test("waits for a hidden volume whose job was forgotten", async () => {
    const [{ heketi, backend, create }, owner, call] = [await setUp(), newOwner(), newCall()];
    heketi.holdJobs();
    heketi.inject({ method: "POST", forgetJob: true });
    await failureOf(create({ owner }));
    const settling = backend.volumes.find(owner, call);
    await told(call, /running operations/);
    heketi.releaseJobs();
    expect(await settling).toMatchObject([{ owner }]);
  });

  test("waits for a request that is counted but not yet listed", async () => {
    const [{ heketi, backend, create, sent }, owner, call, listed] = [await setUp(), newOwner(), newCall(), deferred()];
    heketi.inject({ method: "POST", unlistedUntil: listed.promise });
    const creating = create({ owner });
    await until("the request", () => sent("POST").length);
    const settling = backend.volumes.find(owner, call);
    await told(call, /running operations/);
    listed.resolve();
    expect(await settling).toEqual([await creating]);
  });

  test("does not wait for stale or failed operations", async () => {
    const { heketi, backend, create } = await setUp();
    heketi.inject({ method: "POST", jobError: "no", leaveFailed: true });
    await failureOf(create());
    heketi.holdJobs();
    const failing = failureOf(create());
    await until("the operation", () => heketi.operations().length === 2);
    heketi.restart();
    await failing;
    expect(heketi.operations().map(({ status }) => status)).toEqual(["failed", "stale"]);
    expect(await until("an answer", () => backend.volumes.find(newOwner(), newCall()))).toEqual([]);
  });

  test("does not wait for operations that began later", async () => {
    const [{ heketi, backend, create }, call, first, second] = [await setUp(), newCall(), deferred(), deferred()];
    for (const { promise } of [first, second]) heketi.inject({ method: "POST", jobUntil: promise });
    const creating = [create()];
    await until("the first operation", () => heketi.operations().length === 1);
    const settling = backend.volumes.find(newOwner(), call);
    await told(call, /running operations/);
    creating.push(create());
    await until("the second operation", () => heketi.operations().length === 2);
    first.resolve();
    expect(await settling).toEqual([]);
    second.resolve();
    await Promise.all(creating);
  });

  test("is not starved by a stream of short jobs", async () => {
    const { heketi, backend, create } = await setUp({ jobMs: 10 });
    const done = new AbortController();
    const streams = Array.from({ length: 8 }, async () => {
      while (!done.signal.aborted) await create();
    });
    await until("the stream to flow", () => heketi.history.length > 20);
    const call = newCall({ isRecorded: () => true });
    expect(await backend.volumes.find(newOwner(), call).finally(() => done.abort())).toEqual([]);
    await Promise.all(streams);
    expect(heketi.requests.filter(({ path }) => path === "/operations").length).toBeLessThan(60);
  });

  test("goes by Heketi's clock, not by its own estimate", async () => {
    const { heketi, backend } = await setUp();
    const call = newCall({ deadline: (await timeAt(backend)) - 5_000 });
    heketi.skewMs = -60_000;
    const settling = backend.volumes.find(newOwner(), call);
    await told(call, /until it has expired/);
    heketi.skewMs = 0;
    expect(await settling).toEqual([]);
  });

  test("fetches each unaccounted volume once, for any number of claims", async () => {
    const { heketi, backend, sent } = await setUp();
    const accounted = new Set(Array.from({ length: 5_000 }, () => heketi.plant().id));
    for (let count = 0; count < 100; count++) heketi.plant();
    const search = () => backend.volumes.find(newOwner(), newCall({ isRecorded: (id) => accounted.has(id) }));
    expect((await Promise.all(Array.from({ length: 50 }, search))).flat()).toEqual([]);
    expect(sent("GET", /^\/blockvolumes\/./)).toHaveLength(100);
    expect(sent("GET", /^\/blockvolumes$/).length).toBeLessThan(10);
  });

  test("proves nothing while a volume cannot be read", async () => {
    const { heketi, backend } = await setUp();
    heketi.inject({ path: `/blockvolumes/${heketi.plant().id}`, status: 404, html: "<p>", count: Infinity });
    expect((await failureOf(backend.volumes.find(newOwner(), newCall()))).code).toBe("BadReply");
  });
});

describe("removing", () => {
  test("a proxy's 404 is no proof", async () => {
    const { heketi, backend, create } = await setUp();
    const volume = await create();
    for (const reply of [{ html: "<p>Id not found</p>" }, { text: "404 page not found" }, { text: "Id not found" }]) {
      heketi.inject({ method: "DELETE", status: 404, ...reply });
      expect((await failureOf(backend.volumes.remove(volume, newCall()))).message).toMatch(/could not delete/);
    }
    expect(heketi.volumes()).toHaveLength(1);
  });

  test.each([{}, { jobError: "node down" }])("a delete from before a crash (%j) is waited out", async (fault) => {
    const [{ heketi, backend, create }, job] = [await setUp(), newCall()];
    const volume = await create();
    heketi.holdJobs();
    heketi.inject({ method: "DELETE", drop: "after", ...fault });
    await failureOf(backend.volumes.remove(volume, newCall()));
    const removing = backend.volumes.remove(volume, job);
    await told(job, /already deleting/);
    heketi.releaseJobs();
    await removing;
    expect(heketi.volumes()).toEqual([]);
  });

  test("a failed delete that still hides the volume points at the clean-up", async () => {
    const { heketi, backend, create } = await setUp();
    const volume = await create();
    heketi.inject({ method: "DELETE", jobError: "node down", leaveFailed: true });
    expect((await failureOf(backend.volumes.remove(volume, newCall()))).outcome).toBe("unknown-delivered");
    expect((await failureOf(backend.volumes.remove(volume, newCall()))).fix).toMatch(/operations cleanup/);
  });

  test("each DELETE has its own confirmation", async () => {
    const [{ heketi, backend, create, sent }, job] = [await setUp(), newCall()];
    const volume = await create();
    heketi.inject({ method: "DELETE", status: 429, text: "Server busy.", count: 2 });
    await backend.volumes.remove(volume, job);
    expect([job.confirmations, sent("DELETE").length]).toEqual([3, 3]);
  });

  test("an id that is not one goes into no path", async () => {
    const { heketi, backend } = await setUp();
    const volume = { id: "../volumes/abc", name: "a", location: heketi.clusterId };
    expect((await failureOf(backend.volumes.remove(volume, newCall()))).code).toBe("InvalidInput");
    expect(heketi.requests).toEqual([]);
  });
});

describe("expanding", () => {
  test("a file volume grows once when the reply is lost", async () => {
    const [{ heketi, backend, create }, call] = [await setUp({}, FILE), newCall()];
    const volume = await create();
    const expand = async () => backend.expander.expand(volume, 3 * GIB, await newJob(backend));
    heketi.holdJobs();
    heketi.inject({ method: "POST", drop: "after" });
    expect((await failureOf(expand())).outcome).toBe("unknown");
    const settling = backend.expander.awaitEarlier(volume, call.earlier, call).then(expand);
    await told(call, /running operations/);
    heketi.releaseJobs();
    await settling;
    expect(heketi.history.filter(({ event }) => event === "expanded")).toMatchObject([{ size: 3 }]);
  });

  test("a half-done block expansion does not count, and is repeated", async () => {
    const { heketi, backend, create } = await setUp();
    const volume = await create();
    const expand = async () => backend.expander.expand(volume, 3 * GIB, await newJob(backend));
    heketi.inject({ method: "POST", jobError: "node down", halfExpand: true });
    await failureOf(expand());
    expect((await backend.volumes.get(volume.id, newCall())).bytes).toBe(GIB);
    expect((await expand()).bytes).toBe(3 * GIB);
  });
});
