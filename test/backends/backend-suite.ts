// What every back end must do, tested only through the port.
import { afterEach, beforeEach, describe, expect, test } from "vitest";
import { methodOf } from "../../src/access/table.ts";
import { parseClass } from "../../src/backends/class-config.ts";
import { createBackendTypes } from "../../src/backends/table.ts";
import { deferred } from "../../src/base/async.ts";
import { GIB, MIB } from "../../src/base/quantity.ts";
import { until } from "../support/wait.ts";
import { describeAttacher } from "./attacher-suite.ts";
import { failureOf, newCall, newJob, newOwner, newSpec, timeAt } from "./calls.ts";

type Awaitable<T> = T | Promise<T>;
type Change = "create" | "expand" | "delete" | "attach" | "detach";

/** One server, real or simulated. Each call of `startRig` starts a new, empty one that shares no location id with another. */
export interface Rig {
  /** StorageClass parameters that lead to this server. */
  parameters: Record<string, string>;
  /** The Secret's data. */
  credentials: Record<string, string>;
  /** The same with a wrong key or password. */
  wrongCredentials: Record<string, string>;
  /** Text that must appear in no message. */
  secrets(): string[];
  /** The ids of the volumes that exist. */
  volumeIds(): Awaitable<string[]>;
  /** Adds a volume that Stowage did not make, and gives its id. */
  plantForeign(): Awaitable<string>;
  removeBehindBack(id: string): Awaitable<unknown>;
  /** The next such change takes effect, but its connection is cut before the reply. */
  loseNextReply(change: Change): Awaitable<unknown>;
  /** The next create is cut off before it takes effect. */
  loseNextCreateRequest(): Awaitable<unknown>;
  /** The next create stays in transit until `arrival` resolves. Gives a function that says whether it has been sent. */
  delayNextCreate(arrival: Promise<unknown>): Awaitable<() => unknown>;
  /** For a back end with an attacher: a running VM, and what its Node would report. */
  addMachine?(): Awaitable<{ id: string; node: { systemUuid?: string; providerId?: string } }>;
  powerOff?(machineId: string): Awaitable<unknown>;
  removeMachine?(machineId: string): Awaitable<unknown>;
  /** Refuses connections from now on. It may be called twice. */
  stop(): Awaitable<unknown>;
}

/** Long enough to send a request on a loaded machine, and short enough to wait out. */
const SHORT_WINDOW_MS = 2_500;

export function describeBackend(name: string, startRig: () => Promise<Rig>, { attaches = false } = {}) {
  describe(`${name} as a back end`, () => {
    let rig, backendTypes, backendType, settings, backend, observed;

    async function open({ parameters }, credentials) {
      const profile = parseClass(backendTypes, parameters, "storage");
      return { ...profile, backend: await profile.backendType.open(profile.endpoint, credentials) };
    }
    const create = async (overrides) => backend.volumes.create(newSpec(settings, overrides), await newJob(backend));
    const expectNoSecret = (value) => {
      for (const secret of rig.secrets()) expect(JSON.stringify(value)).not.toContain(secret);
    };

    beforeEach(async () => {
      rig = await startRig();
      observed = [];
      backendTypes = createBackendTypes({ observe: (...request) => observed.push(request) });
      ({ backendType, settings, backend } = await open(rig, rig.credentials));
    });
    afterEach(() => rig.stop());

    test("creates one usable volume that carries its owner", async () => {
      const [owner, job] = [newOwner(), await newJob(backend)];
      const volume = await backend.volumes.create(newSpec(settings, { owner }), job);
      expect(volume).toMatchObject({ owner, bytes: GIB });
      expect(methodOf(volume.access)).toBe(backendType.access);
      expect(volume.location).not.toBe("");
      expect(await rig.volumeIds()).toEqual([volume.id]);
      expect(await backend.volumes.get(volume.id, newCall())).toEqual(volume);
    });

    test.each([100 * MIB, 1e9, 1.5 * GIB, 50 * GIB])("rounds %d bytes up, by less than 1 GiB", async (bytes) => {
      const volume = await create({ bytes });
      expect(volume.bytes).toBeGreaterThanOrEqual(bytes);
      expect(volume.bytes).toBeLessThan(bytes + GIB);
    });

    test("takes any text as namespace and claim", async () => {
      const owner = newOwner();
      const volume = await create({ owner, namespace: `-é <&"'> ../${"n".repeat(63)}`, claim: "a.b*".repeat(63) });
      expect(await backend.volumes.find(owner, newCall())).toEqual([volume]);
    });

    test("sends no create after its deadline", async () => {
      const failure = await failureOf(backend.volumes.create(newSpec(settings), await newJob(backend, -2_000)));
      expect(failure.outcome).toBe("known");
      expect(await rig.volumeIds()).toEqual([]);
    });

    test("ends with one volume when the create's reply is lost", async () => {
      const [owner, job] = [newOwner(), await newJob(backend)];
      await rig.loseNextReply("create");
      const found = await backend.volumes.create(newSpec(settings, { owner }), job).then(
        (volume) => [volume],
        (failure) => {
          expect(failure.outcome).toBe("unknown");
          return backend.volumes.find(owner, newCall({ deadline: job.deadline, token: job.token }));
        },
      );
      expect(found).toMatchObject([{ owner }]);
      expect(await rig.volumeIds()).toEqual([found[0].id]);
    });

    test("says that a lost create made nothing only after its deadline, and explains the wait", async () => {
      const [owner, job] = [newOwner(), await newJob(backend, SHORT_WINDOW_MS)];
      await rig.loseNextCreateRequest();
      expect((await failureOf(backend.volumes.create(newSpec(settings, { owner }), job))).outcome).toBe("unknown");
      const call = newCall({ deadline: (await timeAt(backend)) + SHORT_WINDOW_MS });
      expect(await backend.volumes.find(owner, call)).toEqual([]);
      expect(await timeAt(backend)).toBeGreaterThanOrEqual(call.deadline);
      expect(call.said).not.toEqual([]);
    });

    test("finds the owner's volume only, from a process that did not make it", async () => {
      const owner = newOwner();
      const [mine] = [await create({ owner }), await create(), await rig.plantForeign()];
      backendTypes = createBackendTypes({ observe() {} });
      const successor = (await open(rig, rig.credentials)).backend;
      expect(await successor.volumes.find(owner, newCall())).toEqual([mine]);
      expect(await successor.volumes.find(newOwner(), newCall())).toEqual([]);
    });

    test("does not find a volume that has since gone", async () => {
      const owner = newOwner();
      const { id } = await create({ owner });
      expect(await backend.volumes.find(owner, newCall())).toHaveLength(1);
      await rig.removeBehindBack(id);
      expect(await backend.volumes.find(owner, newCall())).toEqual([]);
      expect(await backend.volumes.get(id, newCall())).toBeUndefined();
    });

    test("gives each of many creates at once a volume of its own", async () => {
      const owners = Array.from({ length: 6 }, newOwner);
      const volumes = await Promise.all(owners.map((owner) => create({ owner })));
      expect(volumes.map(({ owner }) => owner)).toEqual(owners);
      expect((await rig.volumeIds()).toSorted()).toEqual(volumes.map(({ id }) => id).toSorted());
    });

    test("refuses a create that arrives after the search for it, or else shows it to the next look", async () => {
      const [owner, arrival, death] = [newOwner(), deferred(), new AbortController()];
      const job = Object.assign(await newJob(backend, SHORT_WINDOW_MS), { signal: death.signal });
      const isSent = await rig.delayNextCreate(arrival.promise);
      const creating = backend.volumes.create(newSpec(settings, { owner }), job).catch(() => undefined);
      await until("the request", isSent);
      death.abort();
      await creating;
      expect(await backend.volumes.find(owner, newCall({ deadline: job.deadline, token: job.token }))).toEqual([]);

      arrival.resolve();
      const look = () => backend.volumes.find(owner, newCall({ earlier: undefined }));
      if (backend.serverTime) await create();
      else await until("the late volume", async () => (await look()).length > 0);
      expect(await look()).toHaveLength(backend.serverTime ? 0 : 1);
      expect(await rig.volumeIds()).toHaveLength(1);
    });

    test("lists every volume, and gives an owner only to its own", async () => {
      const [volume, foreign] = [await create(), await rig.plantForeign()];
      const owners = (await backend.volumes.list(newCall())).items.map(({ id, owner }) => [id, owner]);
      expect(new Map(owners)).toEqual(new Map([[volume.id, volume.owner]]).set(foreign, undefined));
    });

    test("removes the one volume after confirmation, and again without complaint", async () => {
      const [doomed, kept, job] = [await create(), await create(), newCall()];
      await backend.volumes.remove(doomed, job);
      expect(job.confirmations).toBeGreaterThan(0);
      await backend.volumes.remove(doomed, newCall());
      expect(await rig.volumeIds()).toEqual([kept.id]);
    });

    test("shows the confirmation the volume as it is, owner included", async () => {
      const [volume, shown] = [await create(), []];
      await backend.volumes.remove(volume, newCall({ confirm: async (found) => void shown.push(found) }));
      expect(shown[0]).toEqual(volume);
    });

    test("finishes a delete whose reply was lost", async () => {
      const [volume, kept] = [await create(), await create()];
      await rig.loseNextReply("delete");
      await backend.volumes.remove(volume, newCall()).catch(({ outcome }) => expect(outcome).not.toBe("known"));
      await backend.volumes.remove(volume, newCall());
      expect(await rig.volumeIds()).toEqual([kept.id]);
    });

    test("removes nothing when the confirmation is withheld", async () => {
      const [volume, veto] = [await create(), new Error("the policy changed")];
      await expect(backend.volumes.remove(volume, newCall({ confirm: () => Promise.reject(veto) }))).rejects.toBe(veto);
      expect(await rig.volumeIds()).toEqual([volume.id]);
    });

    test("refuses to remove a volume that lacks the recorded name", async () => {
      const [volume, foreign] = [await create(), await rig.plantForeign()];
      expect((await failureOf(backend.volumes.remove({ ...volume, id: foreign }, newCall()))).code).toBe("NotOwned");
      expect(await rig.volumeIds()).toHaveLength(2);
    });

    test("leaves a volume with no recorded name to the confirmation", async () => {
      const [{ id, location, owner }, shown] = [await create(), []];
      await backend.volumes.remove({ id, location }, newCall({ confirm: async (found) => void shown.push(found) }));
      expect(shown[0]).toMatchObject({ id, owner });
      expect(await rig.volumeIds()).toEqual([]);
    });

    test("counts a volume that someone else removed as gone", async () => {
      const volume = await create();
      await rig.removeBehindBack(volume.id);
      await expect(backend.volumes.remove(volume, newCall())).resolves.toBeUndefined();
    });

    test("takes no other server's word that a volume is gone", async () => {
      const [volume, twin] = [await create(), await startRig()];
      try {
        const failure = await failureOf((await open(twin, twin.credentials)).backend.volumes.remove(volume, newCall()));
        expect(failure.code).toBe("NotFound");
      } finally {
        await twin.stop();
      }
    });

    test("expands once, however often it is asked, and never shrinks", async ({ skip }) => {
      const { expander } = backend;
      if (!expander) return skip("expansion is optional");
      const volume = await create();
      for (const bytes of [3 * GIB, 3 * GIB, 2 * GIB]) {
        await expander.awaitEarlier(volume, { deadline: 0 }, newCall());
        expect((await expander.expand(volume, bytes, await newJob(backend))).bytes).toBe(3 * GIB);
      }
      expect((await backend.volumes.get(volume.id, newCall())).bytes).toBe(3 * GIB);
    });

    test("grows once when the expansion's reply is lost", async ({ skip }) => {
      const { expander } = backend;
      if (!expander) return skip("expansion is optional");
      const [volume, job] = [await create(), await newJob(backend, SHORT_WINDOW_MS)];
      await rig.loseNextReply("expand");
      await expander.expand(volume, 3 * GIB, job).catch(({ outcome }) => expect(outcome).not.toBe("known"));
      await expander.awaitEarlier(volume, job.earlier, newCall());
      expect((await expander.expand(volume, 3 * GIB, await newJob(backend))).bytes).toBe(3 * GIB);
      expect((await backend.volumes.get(volume.id, newCall())).bytes).toBe(3 * GIB);
    });

    test(`has ${attaches ? "an" : "no"} attacher, and ids that it recognises`, async () => {
      const { id } = await create();
      expect(backend.attacher !== undefined).toBe(attaches);
      expect([backendType.parseId(id), backendType.parseId("../x")]).toEqual([id, undefined]);
    });

    if (attaches) describeAttacher(() => ({ rig, backend, create }));

    test("makes no request to be ready while it is in use", async () => {
      await create();
      observed.length = 0;
      await Promise.all(Array.from({ length: 50 }, () => backend.ready(newCall())));
      expect(observed).toEqual([]);
    });

    test("tries a wrong login for all waiting claims at once, and takes a corrected one at once", async () => {
      const wrong = (await open(rig, rig.wrongCredentials)).backend;
      const failures = await Promise.all(Array.from({ length: 50 }, () => failureOf(wrong.ready(newCall()))));
      expect(failures[0]).toMatchObject({ code: "Credentials", outcome: "known" });
      expect(observed.length).toBeLessThan(4);
      expectNoSecret(failures[0].explanation);
      const corrected = (await open(rig, rig.credentials)).backend;
      await corrected.ready(newCall());
      expect(corrected.queue).toBe(wrong.queue);
    });

    test("knows that a refused connection changed nothing, and proves nothing from it", async () => {
      await rig.stop();
      expect(await failureOf(backend.ready(newCall()))).toMatchObject({ code: "Unreachable", outcome: "known" });
      const job = newCall({ deadline: Date.now() + 10_000 });
      expect((await failureOf(backend.volumes.create(newSpec(settings), job))).outcome).toBe("known");
      expect((await failureOf(backend.volumes.find(newOwner(), newCall()))).code).toBe("Unreachable");
    });

    test("throws the signal's reason", async () => {
      const [stop, reason] = [new AbortController(), new Error("lease lost")];
      const call = Object.assign(await newJob(backend, 60_000), {
        signal: stop.signal,
        progress: () => stop.abort(reason),
      });
      await expect(backend.volumes.find(newOwner(), call)).rejects.toBe(reason);
      await expect(backend.volumes.create(newSpec(settings), call)).rejects.toBe(reason);
      expect(await rig.volumeIds()).toEqual([]);
    });

    test("reports checks as results, with a fix for each that fails", async () => {
      const good = await backend.check(settings, newCall());
      expect(good.length).toBeGreaterThan(1);
      expect(good.filter(({ ok }) => !ok)).toEqual([]);
      const bad = await (await open(rig, rig.wrongCredentials)).backend.check(settings, newCall());
      expect(bad.filter(({ ok }) => !ok)).toMatchObject([{ fix: expect.stringMatching(/\w/) }]);
      expectNoSecret([good, bad]);
    });

    test("counts requests under names that hold no ids or secrets", async () => {
      const volume = await create();
      await backend.volumes.remove(volume, newCall());
      expect(observed.length).toBeGreaterThan(2);
      expect(JSON.stringify(observed)).not.toContain(volume.id);
      expectNoSecret(observed);
    });
  });
}
