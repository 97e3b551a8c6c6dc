// Crashes whose outcome hangs on the order of what follows, with that order forced. Each safeguard has one here.
import { describe, inject } from "vitest";
import { DEADLINE_WINDOW_MS } from "../../src/lifecycle/attempt.ts";
import { deferred } from "../../src/base/async.ts";
import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { describe as describeCall } from "../support/crash-trace.ts";
import { forever } from "../support/proxy.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { until } from "../support/wait.ts";

const createsOf =
  ({ descriptor }) =>
  (call) =>
    descriptor.landmarks.create.test(describeCall(call, descriptor.describeCall).label);
const isExpand = ({ path }) => path.endsWith("/expand");
const volumeOf = ({ metadata }) => ({ kind: "PersistentVolume", metadata: { name: `pvc-${metadata.uid}` } });
const raise = (rig, claim) => rig.patch(claim, { spec: { resources: { requests: { storage: "3Gi" } } } });
const proxied = (stage, options) =>
  deployProxied(inject("cluster"), { env: { LEASE_SECONDS: "120" }, ...options }, stage);

/** Kills the process at the first call that matches, which is then `held` in transit or has taken effect. */
async function crashAt(rig, proxy, matches, { held }, begin) {
  const [reached, released] = [deferred(), deferred()];
  const remove = proxy.intercept((call) => {
    if (!matches(call)) return undefined;
    remove();
    const stop = (wait) => () => (reached.resolve(call), wait);
    return held ? { before: stop(released.promise) } : { after: stop(forever()) };
  });
  const subject = await begin();
  const call = await reached.promise;
  await rig.stowage.kill();
  return { subject, call, deliver: () => (released.resolve(), until("the late call's answer", () => call.reply)) };
}

/** The successor says that it waits. One that does not wait gets to `mistake`, which the invariants then show. */
function waitsOr(rig, words, mistake) {
  return until("the successor's move", () => rig.stowage.lines.some((line) => words.test(line)) || mistake());
}

/** Keeps a token from expiring, however slow the machine. Returns the function that sets the clock right again. */
function stopClock(heketi) {
  const stoppedAt = Date.now();
  Object.defineProperty(heketi, "skewMs", { get: () => stoppedAt - Date.now(), configurable: true });
  return () => Object.defineProperty(heketi, "skewMs", { value: 0 });
}

describe.concurrent.each(LIGHT_BACK_ENDS)("%s", (backend) => {
  scenario("a create that arrives after the successor's first search is found", async ({ stage, expect }) => {
    const rig = await proxied(stage, { backend });
    const isHeketi = backend.startsWith("heketi");
    const earliestDeadline = Date.now() + DEADLINE_WINDOW_MS;
    const restartClock = isHeketi ? stopClock(rig.sim) : undefined;
    const { subject: claim, deliver } = await crashAt(rig, rig.storage, createsOf(rig), { held: true }, rig.claim);
    await rig.delete(claim);

    await rig.start();
    await waitsOr(rig, /may still reach Heketi|can no longer arrive/, async () => !(await rig.reread(claim)));
    // Any other deadline runs on Stowage's own clock, and nothing is promised about a create that comes after it.
    if (isHeketi || Date.now() < earliestDeadline) expect((await deliver()).status).toBeOneOf([200, 202]);
    restartClock?.();

    await rig.gone(claim);
    await rig.gone(volumeOf(claim));
    await until("the back end to rest", () => !rig.sim.operations?.().length);
    expect(rig.sim.volumes()).toEqual([]);
  });

  scenario("a create that is still running at its deadline is waited for", async ({ stage, expect }) => {
    const rig = await proxied(stage, { backend });
    rig.sim.holdJobs();
    const { subject: claim } = await crashAt(rig, rig.storage, createsOf(rig), { held: false }, rig.claim);
    await rig.delete(claim);

    await rig.start();
    await waitsOr(
      rig,
      /Waiting for its running operations|to finish creating|may be about this disk/,
      async () => !(await rig.reread(claim)),
    );
    rig.sim.releaseJobs();

    await rig.gone(claim);
    await rig.gone(volumeOf(claim));
    expect(rig.sim.history.map(({ event }) => event)).toEqual(["created", "deleted"]);
  });

  scenario("a successor does not take another cluster's volume for the lost one", async ({ stage, expect }) => {
    const rig = await proxied(stage, { backend });
    const { subject: claim } = await crashAt(rig, rig.storage, createsOf(rig), { held: true }, rig.claim);
    const twin = await rig.descriptor.plantLookalike(rig.sim, claim);

    await rig.start();
    expect(volumeIdOf(await rig.bound(claim))).not.toBe(twin.id);
  });

  scenario("a PV that is made to name someone else's volume during a crash spares it", async ({ stage, expect }) => {
    const rig = await proxied(stage, { backend });
    const { claim, pv } = await rig.provision();
    const foreign = await rig.sim.plant({ kind: backend.replace("heketi-", ""), name: "payroll" });
    const recordId = (id) => rig.patch(pv, { metadata: { annotations: { "stowage.internal/volume-id": id } } });
    await rig.stowage.kill();
    await recordId(foreign.id);
    await rig.delete(claim);

    await rig.start();
    await waitsOr(rig, /VolumeFailedDelete/, async () => !(await rig.reread(pv)));
    expect(rig.sim.volumes().map(({ id }) => id)).toContain(foreign.id);

    // A disk's PV stands for the disk in its handle. Heketi's PVs go by their record, which has to be put right.
    if (backend.startsWith("heketi")) await recordId(volumeIdOf(pv));
    await rig.gone(pv);
    expect(rig.sim.volumes().map(({ id }) => id)).toEqual([foreign.id]);
  });
});

scenario("Heketi refuses a create that arrives after the successor has let the claim go", async ({ stage, expect }) => {
  const rig = await proxied(stage);
  const { subject: claim, deliver } = await crashAt(rig, rig.storage, createsOf(rig), { held: true }, rig.claim);
  await rig.delete(claim);
  await rig.start();
  await rig.gone(claim);

  expect(await deliver()).toMatchObject({ status: 401, text: expect.stringContaining("expired") });
});

// Heketi grows a file volume by an increment, so only the deadline and the wait keep it from growing twice.
describe.concurrent("a file volume", () => {
  const isFull = ({ status }) => status.capacity.storage === "3Gi";

  scenario("grows once when the first request arrives after the successor has finished", async ({ stage, expect }) => {
    const rig = await proxied(stage, { backend: "heketi-file" });
    const { claim } = await rig.provision();
    const { deliver } = await crashAt(rig, rig.storage, isExpand, { held: true }, () => raise(rig, claim));
    await rig.start();
    await rig.when(claim, isFull);

    expect((await deliver()).status).toBe(401);
    expect(rig.sim.volumes()).toMatchObject([{ size: 3 }]);
  });

  scenario("grows once when the first request arrives after the successor's first look", async ({ stage, expect }) => {
    const rig = await proxied(stage, { backend: "heketi-file" });
    const { claim } = await rig.provision();
    const restartClock = stopClock(rig.sim);
    const { deliver } = await crashAt(rig, rig.storage, isExpand, { held: true }, () => raise(rig, claim));
    await rig.start();
    await waitsOr(rig, /may still reach Heketi/, async () => isFull(await rig.reread(claim)));
    expect((await deliver()).status).toBeOneOf([200, 202]);
    restartClock();
    await rig.when(claim, isFull);

    await until("the back end to rest", () => rig.sim.operations().length === 0);
    expect(rig.sim.volumes()).toMatchObject([{ size: 3 }]);
  });

  scenario("grows once when the first job outlasts its deadline", async ({ stage, expect }) => {
    const rig = await proxied(stage, { backend: "heketi-file" });
    const { claim } = await rig.provision();
    rig.sim.holdJobs();
    await crashAt(rig, rig.storage, isExpand, { held: false }, () => raise(rig, claim));
    await rig.start();
    await waitsOr(rig, /Waiting for its running operations/, () => rig.storage.calls.filter(isExpand).length > 1);
    rig.sim.releaseJobs();
    await rig.when(claim, isFull);

    expect(rig.storage.calls.filter(isExpand)).toHaveLength(1);
    expect(rig.sim.volumes()).toMatchObject([{ size: 3 }]);
  });
});

scenario("a CHAP Secret whose write arrives after its volume has gone is found by audit", async ({ stage, expect }) => {
  const rig = await proxied(stage);
  const isChapWrite = ({ method, path }) => method === "POST" && path.endsWith("/secrets");
  const { subject: claim, deliver } = await crashAt(rig, rig.kube, isChapWrite, { held: true }, rig.claim);
  await rig.delete(claim);
  await rig.start();
  await rig.gone(claim);
  await rig.gone(volumeOf(claim));

  const { status, text } = await deliver();
  expect(status).toBe(201);
  const id = JSON.parse(text).metadata.name.replace("stowage-chap-", "");
  expect((await rig.cli(["audit"])).stdout).toContain(`stowage audit --remove ${id}`);
  await rig.cli(["audit", "--remove", id]);
  await rig.gone(JSON.parse(text));
});

scenario("a volume is deleted once, though someone else's finalizer keeps its PV", async ({ stage, expect }) => {
  const rig = await proxied(stage);
  const { claim, pv } = await rig.provision();
  await rig.patch(pv, { metadata: { finalizers: [...pv.metadata.finalizers, "example.org/backup"] } });
  await rig.delete(claim);
  await rig.when(pv, ({ metadata }) => !metadata.finalizers.includes("stowage.internal/volume"));
  await rig.provision();

  expect(rig.storage.calls.filter(({ method }) => method === "DELETE")).toHaveLength(1);
  await rig.patch(pv, { metadata: { finalizers: null } });
});

scenario("a successor with a stale copy of a claim leaves its retained volume alone", async ({ stage, expect }) => {
  const rig = await proxied(stage, { env: { LEASE_SECONDS: "3600" } });
  const leader = rig.stowage;
  await leader.working();
  rig.sim.holdJobs();
  const claim = await rig.claim();
  await until("the create", () => rig.storage.calls.some(createsOf(rig)));

  // The standby lists the claim with its intent, and then hears no more of claims.
  const isClaimWatch = ({ isWatch, path }) => isWatch && path.endsWith("/persistentvolumeclaims");
  const deaf = await rig.proxyApiServer();
  const hearAgain = deferred();
  deaf.intercept((call) => isClaimWatch(call) && { before: () => hearAgain.promise });
  const standby = await rig.start({ POD_NAME: "standby", KUBECONFIG: rig.kubeconfig(deaf.url) });
  rig.sim.releaseJobs();
  const pv = await rig.bound(claim);
  await rig.patch(pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
  rig.expected.retained.push(volumeIdOf(pv));
  await rig.delete(claim);
  await rig.delete(pv);
  await rig.gone(pv);

  await leader.stop();
  await standby.working();
  const isPublish = ({ method, path }) => method === "POST" && path.endsWith("/persistentvolumes");
  const looks = () => deaf.calls.filter(({ path }) => path.endsWith(claim.metadata.name));
  await until("the standby's move", () => looks().length > 1 || deaf.calls.some(isPublish));
  expect(deaf.calls.filter(isPublish)).toEqual([]);
  hearAgain.resolve();
});
