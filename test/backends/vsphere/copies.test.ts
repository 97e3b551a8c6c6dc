import { open } from "node:fs/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { invalid } from "../../../src/base/failure.ts";
import { GIB } from "../../../src/base/quantity.ts";
import { startLoopDisks } from "../../support/ovirt/loop-disks.ts";
import { OTHER_POLICY, POLICY } from "../../support/vsphere/simulator.ts";
import { until } from "../../support/wait.ts";
import { failureOf, newCall, newJob, newOwner } from "../calls.ts";
import { setUp } from "./setup.ts";

const explanationOf = async (work) => (await failureOf(work)).explanation;
const cloning = (volume) => ({ source: { kind: "volume", ...volume } });
const restoring = (snapshot) => ({ source: { kind: "snapshot", ...snapshot } });

test("a restore has the data of its snapshot's time, and a clone of a disk in use has the latest", async () => {
  const files = await startLoopDisks({ byIdFolder: () => undefined });
  onTestFinished(files.stop);
  const { vcenter, create, attach, snapshot } = await setUp({ hooks: files.hooks });
  async function firstBytes({ id }, text) {
    const file = await open(files.fileOf(id), "r+");
    if (text) await file.write(text, 0);
    const { buffer } = await file.read(Buffer.alloc(6), 0, 6, 0);
    await file.close();
    return buffer.toString();
  }
  const volume = await create();
  await attach(volume, await vcenter.addVm());
  await firstBytes(volume, "monday");
  const monday = await snapshot(volume);
  await firstBytes(volume, "friday");
  const [restored, clone] = [await create(restoring(monday)), await create(cloning(volume))];
  expect([await firstBytes(restored), await firstBytes(clone)]).toEqual(["monday", "friday"]);
  expect(vcenter.snapshots()).toMatchObject([{ id: monday.id }]);
});

describe("a copy into another class", () => {
  async function onLocal() {
    const rig = await setUp({ parameters: { datastore: "local" } });
    const volume = await rig.create();
    const elsewhere = [
      [{ storagePolicyName: POLICY.name }, /storage policy "vSAN Default Storage Policy" suits fast instead/],
      [{ datastoreurl: rig.vcenter.datastore("fast").url }, /the class names datastore fast/],
      [{ datastore: "fast" }, /the class names datastore fast/],
    ];
    return { ...rig, volume, elsewhere };
  }

  test("is cloned to where that class says, or stays with its source if the class allows", async () => {
    const { reopen, diskOf, volume, elsewhere } = await onLocal();
    const clone = async (parameters, spec) => diskOf(await reopen(parameters).create({ ...cloning(volume), ...spec }));
    for (const [parameters] of elsewhere) {
      const policy = parameters.storagePolicyName && POLICY.id;
      expect(await clone(parameters)).toMatchObject({ datastore: { name: "fast" }, policy, sourceId: volume.id });
    }
    expect((await clone({})).datastore.name).toBe("local");
    const checkPlace = async (subject) => (subject.endsWith("fast") ? undefined : invalid("not there", "Move."));
    expect((await clone({}, { checkPlace })).datastore.name).toBe("fast");
    expect(await explanationOf(clone({ datastore: "shared" }, { checkPlace }))).toMatch(/^not there/);
  });

  test("is not made from a snapshot if it could not be where and what that class says", async () => {
    const { vcenter, reopen, attach, snapshot, volume, elsewhere } = await onLocal();
    const [taken, vm] = [await snapshot(volume), await vcenter.addVm()];
    await attach(volume, vm);
    const thick = [{ diskformat: "zeroedthick" }, /thin disk only as thin, and the class has diskformat zeroedthick/];
    for (const [parameters, conflict] of [...elsewhere, thick]) {
      const { create } = reopen(parameters);
      const [restore, clone] = [await failureOf(create(restoring(taken))), await failureOf(create(cloning(volume)))];
      for (const { message, outcome } of [restore, clone]) {
        expect([message, outcome]).toEqual([expect.stringMatching(conflict), "known"]);
      }
      expect(clone.explanation).toMatch(new RegExp(`VM ${vm.name} .*Stop the source's pod`));
    }
    expect([vcenter.volumes().length, vcenter.snapshots().length]).toEqual([1, 1]);
  });

  test("gets that class's policy, and with none keeps its source's only if that is encrypted", async () => {
    const { create, reopen, snapshot, diskOf } = await setUp({ parameters: { storagePolicyName: POLICY.name } });
    const volume = await create();
    const sources = [cloning(volume), restoring(await snapshot(volume))];
    async function policiesWith(parameters) {
      const [{ create: copy }, found] = [reopen(parameters), []];
      for (const source of sources) found.push(diskOf(await copy(source)).policy);
      return found;
    }
    expect(await policiesWith({ storagePolicyName: OTHER_POLICY.name })).toEqual([OTHER_POLICY.id, OTHER_POLICY.id]);
    expect(await policiesWith({})).toEqual([undefined, undefined]);
    diskOf(volume).keyId = "key-1";
    expect(await policiesWith({})).toEqual([POLICY.id, POLICY.id]);
  });
});

describe("the snapshot from which a disk in use is cloned", () => {
  const [SNAPSHOT, COPY, DELETE] = [
    "VStorageObjectCreateSnapshot_Task",
    "CreateDiskFromSnapshot_Task",
    "DeleteSnapshot_Task",
  ];

  async function inUse(options) {
    const rig = await setUp(options);
    const [volume, vm, owner] = [await rig.create(), await rig.vcenter.addVm(), newOwner()];
    await rig.attach(volume, vm);
    const crash = new AbortController();
    const job = Object.assign(await newJob(rig.backend), { signal: crash.signal });
    /** Resolves with the function that lets the request, which is held on its way, arrive. */
    async function crashBefore(method) {
      let arrive;
      const fault = rig.vcenter.inject({ method, arriveAfter: new Promise((resolve) => (arrive = resolve)) });
      const cloned = rig.create({ owner, ...cloning(volume) }, job).catch(() => undefined);
      await until("the request", () => fault.hits);
      crash.abort();
      await cloned;
      return async () => {
        const before = rig.vcenter.tasks.length;
        arrive();
        await until("its task", () => rig.vcenter.tasks.length > before);
      };
    }
    const search = (more) => newCall({ token: job.token, isCopy: true, ...more });
    return { ...rig, volume, vm, owner, job, crashBefore, search, successor: rig.reopen().volumes };
  }

  test.each([
    [SNAPSHOT, 0],
    [COPY, 1],
    [DELETE, 1],
  ])("is deleted by the next leader's search after a crash during %s", async (method, clones) => {
    const { vcenter, owner, crashBefore, search, successor } = await inUse();
    const arrive = await crashBefore(method);
    vcenter.holdJobs();
    await arrive();
    const call = search();
    const found = successor.find(owner, call);
    await until("the wait to be explained", () => call.said.length > 0);
    vcenter.releaseJobs();
    expect(await found).toHaveLength(clones);
    expect([vcenter.snapshots(), vcenter.volumes().length]).toEqual([[], 1 + clones]);
  });

  test("is deleted before a search gives up, so that a late request to copy it makes nothing", async () => {
    const { vcenter, owner, crashBefore, search, successor } = await inUse({ failedTasks: 1 });
    const arrive = await crashBefore(COPY);
    expect(await successor.find(owner, search())).toEqual([]);
    await arrive();
    await vcenter.idle();
    expect([vcenter.snapshots(), vcenter.volumes().length]).toEqual([[], 1]);
  });

  test("is deleted by a later search if its own request was late", async () => {
    const { vcenter, owner, crashBefore, search, successor } = await inUse();
    const arrive = await crashBefore(SNAPSHOT);
    await successor.find(owner, search());
    await arrive();
    expect(await successor.find(owner, search({ earlier: undefined }))).toEqual([]);
    expect(vcenter.history.slice(-2).map(({ event }) => event)).toEqual(["snapshot created", "snapshot deleted"]);
  });

  test("is deleted with no record of the attempt, by a repeated create or before its disk grows", async () => {
    for (const isRepeated of [true, false]) {
      const { vcenter, volume, owner, job, create, reopen, successor } = await inUse();
      vcenter.inject({ method: DELETE, refusal: ["SystemError", "Not now."] });
      expect((await failureOf(create({ owner, ...cloning(volume) }, job))).outcome).toBe("unknown-delivered");
      expect(vcenter.snapshots()).toHaveLength(1);
      if (isRepeated) await successor.find(owner, newCall({ reads: cloning(volume).source }));
      else await reopen().grow(volume, 2 * GIB);
      expect(vcenter.snapshots()).toEqual([]);
    }
  });

  test("may take longer than the deadline allows, and is the only one that is deleted", async () => {
    const { vcenter, volume, owner, job, create, snapshot } = await inUse();
    const { id } = await snapshot(volume);
    vcenter.inject({ method: SNAPSHOT, onArrival: () => (job.deadline = 0) });
    expect(await create({ owner, ...cloning(volume) }, job)).toMatchObject({ owner });
    expect(vcenter.snapshots()).toMatchObject([{ id }]);
  });
});
