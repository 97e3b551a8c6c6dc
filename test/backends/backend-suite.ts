// What every back end must do, tested only through the port.
import { afterEach, beforeEach, describe, expect, test } from "vitest";
import { parseClass } from "../../src/backends/class-config.ts";
import { createBackendTypes } from "../../src/backends/table.ts";
import { GIB, MIB } from "../../src/base/quantity.ts";
import { failureOf, newCall, newJob, newOwner, newSpec } from "./calls.ts";

type Awaitable<T> = T | Promise<T>;

/** One simulated server. Each call of `startRig` starts a new, empty one that shares no location id with another. */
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
  /** The next create takes effect, but its connection is cut before the reply. */
  loseNextCreateReply(): Awaitable<unknown>;
  /** The next create is cut off before it takes effect. */
  loseNextCreateRequest(): Awaitable<unknown>;
  /** Refuses connections from now on. It may be called twice. */
  stop(): Awaitable<unknown>;
}

/** Long enough to send a request on a loaded machine, and short enough to wait out. */
const SHORT_WINDOW_MS = 2_500;

export function describeBackend(name: string, startRig: () => Promise<Rig>) {
  describe(`${name} as a back end`, () => {
    let rig, backendTypes, backendType, settings, backend, observed;

    function open({ parameters }, credentials) {
      const profile = parseClass(backendTypes, parameters, "storage");
      return { ...profile, backend: profile.backendType.open(profile.endpoint, credentials) };
    }
    const create = async (overrides) => backend.create(newSpec(settings, overrides), await newJob(backend));
    const expectNoSecret = (value) => {
      for (const secret of rig.secrets()) expect(JSON.stringify(value)).not.toContain(secret);
    };

    beforeEach(async () => {
      rig = await startRig();
      observed = [];
      backendTypes = createBackendTypes({ observe: (...request) => observed.push(request) });
      ({ backendType, settings, backend } = open(rig, rig.credentials));
    });
    afterEach(() => rig.stop());

    test("creates one usable volume that carries its owner", async () => {
      const [owner, job] = [newOwner(), await newJob(backend)];
      const volume = await backend.create(newSpec(settings, { owner }), job);
      expect(volume).toMatchObject({ owner, bytes: GIB, access: { kind: backendType.accessKind } });
      expect(volume.location).not.toBe("");
      expect(job.endings).toBeGreaterThan(0);
      expect(await rig.volumeIds()).toEqual([volume.id]);
      expect(await backend.inspect(volume.id, newCall())).toEqual(volume);
    });

    test.each([100 * MIB, 1e9, 1.5 * GIB, 50 * GIB])("rounds %d bytes up, by less than 1 GiB", async (bytes) => {
      const volume = await create({ bytes });
      expect(volume.bytes).toBeGreaterThanOrEqual(bytes);
      expect(volume.bytes).toBeLessThan(bytes + GIB);
    });

    test("takes any text as namespace and claim", async () => {
      const owner = newOwner();
      const volume = await create({ owner, namespace: `-é <&"'> ../${"n".repeat(63)}`, claim: "a.b*".repeat(63) });
      expect(await backend.settle(owner, newCall())).toEqual([volume]);
    });

    test("sends no create after its deadline", async () => {
      const failure = await failureOf(backend.create(newSpec(settings), await newJob(backend, -2_000)));
      expect(failure.outcome).toBe("known");
      expect(await rig.volumeIds()).toEqual([]);
    });

    test("ends with one volume when the create's reply is lost", async () => {
      const [owner, job] = [newOwner(), await newJob(backend)];
      await rig.loseNextCreateReply();
      const found = await backend.create(newSpec(settings, { owner }), job).then(
        (volume) => [volume],
        (failure) => {
          expect(failure.outcome).toBe("unknown");
          return backend.settle(owner, newCall({ deadline: job.deadline }));
        },
      );
      expect(found).toMatchObject([{ owner }]);
      expect(await rig.volumeIds()).toEqual([found[0].id]);
    });

    test("says that a lost create made nothing only after its deadline, and explains the wait", async () => {
      const [owner, job] = [newOwner(), await newJob(backend, SHORT_WINDOW_MS)];
      await rig.loseNextCreateRequest();
      expect((await failureOf(backend.create(newSpec(settings, { owner }), job))).outcome).toBe("unknown");
      const call = newCall({ deadline: (await backend.ready(newCall())) + SHORT_WINDOW_MS });
      expect(await backend.settle(owner, call)).toEqual([]);
      expect(await backend.ready(newCall())).toBeGreaterThanOrEqual(call.deadline);
      expect(call.said).not.toEqual([]);
    });

    test("settles on the owner's volume only, from a process that did not make it", async () => {
      const owner = newOwner();
      const [mine] = [await create({ owner }), await create(), await rig.plantForeign()];
      backendTypes = createBackendTypes({ observe() {} });
      const successor = open(rig, rig.credentials).backend;
      expect(await successor.settle(owner, newCall())).toEqual([mine]);
      expect(await successor.settle(newOwner(), newCall())).toEqual([]);
    });

    test("does not settle on a volume that has since gone", async () => {
      const owner = newOwner();
      const { id } = await create({ owner });
      expect(await backend.settle(owner, newCall())).toHaveLength(1);
      await rig.removeBehindBack(id);
      expect(await backend.settle(owner, newCall())).toEqual([]);
      expect(await backend.inspect(id, newCall())).toBeUndefined();
    });

    test("lists every volume, and gives an owner only to its own", async () => {
      const [volume, foreign] = [await create(), await rig.plantForeign()];
      const owners = (await backend.list(newCall())).map(({ id, owner }) => [id, owner]);
      expect(new Map(owners)).toEqual(new Map([[volume.id, volume.owner]]).set(foreign, undefined));
    });

    test("removes the one volume after confirmation, and again without complaint", async () => {
      const [doomed, kept, job] = [await create(), await create(), newCall()];
      await backend.remove(doomed, job);
      expect(job.confirmations).toBeGreaterThan(0);
      await backend.remove(doomed, newCall());
      expect(await rig.volumeIds()).toEqual([kept.id]);
    });

    test("removes nothing when the confirmation is withheld", async () => {
      const [volume, veto] = [await create(), new Error("the policy changed")];
      await expect(backend.remove(volume, newCall({ confirm: () => Promise.reject(veto) }))).rejects.toBe(veto);
      expect(await rig.volumeIds()).toEqual([volume.id]);
    });

    test("refuses to remove a volume that lacks the recorded name", async () => {
      const [volume, foreign] = [await create(), await rig.plantForeign()];
      expect((await failureOf(backend.remove({ ...volume, id: foreign }, newCall()))).code).toBe("NotOwned");
      expect(await rig.volumeIds()).toHaveLength(2);
    });

    test("counts a volume that someone else removed as gone", async () => {
      const volume = await create();
      await rig.removeBehindBack(volume.id);
      await expect(backend.remove(volume, newCall())).resolves.toBeUndefined();
    });

    test("takes no other server's word that a volume is gone", async () => {
      const [volume, twin] = [await create(), await startRig()];
      try {
        const failure = await failureOf(open(twin, twin.credentials).backend.remove(volume, newCall()));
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
        await expander.settle(volume, newCall());
        expect((await expander.expand(volume, bytes, await newJob(backend))).bytes).toBe(3 * GIB);
      }
      expect((await backend.inspect(volume.id, newCall())).bytes).toBe(3 * GIB);
    });

    test("makes no request to be ready while it is in use", async () => {
      await create();
      observed.length = 0;
      await Promise.all(Array.from({ length: 50 }, () => backend.ready(newCall())));
      expect(observed).toEqual([]);
    });

    test("tries a wrong login for all waiting claims at once, and takes a corrected one at once", async () => {
      const wrong = open(rig, rig.wrongCredentials).backend;
      const failures = await Promise.all(Array.from({ length: 50 }, () => failureOf(wrong.ready(newCall()))));
      expect(failures[0]).toMatchObject({ code: "Credentials", outcome: "known" });
      expect(observed.length).toBeLessThan(4);
      expectNoSecret(failures[0].explanation);
      const corrected = open(rig, rig.credentials).backend;
      expect(await corrected.ready(newCall())).toBeGreaterThan(0);
      expect(corrected.limiter).toBe(wrong.limiter);
    });

    test("knows that a refused connection changed nothing, and proves nothing from it", async () => {
      await rig.stop();
      expect(await failureOf(backend.ready(newCall()))).toMatchObject({ code: "Unreachable", outcome: "known" });
      const job = newCall({ deadline: Date.now() + 10_000 });
      expect((await failureOf(backend.create(newSpec(settings), job))).outcome).toBe("known");
      expect((await failureOf(backend.settle(newOwner(), newCall()))).code).toBe("Unreachable");
    });

    test("throws the signal's reason", async () => {
      const [stop, reason] = [new AbortController(), new Error("lease lost")];
      const call = { ...(await newJob(backend, 60_000)), signal: stop.signal, progress: () => stop.abort(reason) };
      await expect(backend.settle(newOwner(), call)).rejects.toBe(reason);
      await expect(backend.create(newSpec(settings), call)).rejects.toBe(reason);
      expect(await rig.volumeIds()).toEqual([]);
    });

    test("reports checks as results, with a fix for each that fails", async () => {
      const good = await backend.check(settings, newCall());
      expect(good.length).toBeGreaterThan(1);
      expect(good.filter(({ ok }) => !ok)).toEqual([]);
      const bad = await open(rig, rig.wrongCredentials).backend.check(settings, newCall());
      expect(bad.filter(({ ok }) => !ok)).toMatchObject([{ fix: expect.stringMatching(/\w/) }]);
      expectNoSecret([good, bad]);
    });

    test("counts requests under names that hold no ids or secrets", async () => {
      const volume = await create();
      await backend.remove(volume, newCall());
      expect(observed.length).toBeGreaterThan(2);
      expect(JSON.stringify(observed)).not.toContain(volume.id);
      expectNoSecret(observed);
    });
  });
}
