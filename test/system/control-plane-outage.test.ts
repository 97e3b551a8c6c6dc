import { mapLimited } from "../../src/base/async.ts";
import { expect, onTestFinished, test } from "vitest";
import { startControlPlane } from "../support/control-plane.ts";
import { checkInvariants } from "../support/invariants.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { deploy } from "../support/rig.ts";
import { sleep, until } from "../support/wait.ts";

const LEASE_SECONDS = 4;
const OUTAGE_SECONDS = Number(process.env.OUTAGE_SECONDS ?? 2 * LEASE_SECONDS);

test(
  "replicas outlive the API server, change nothing without it, and stand again",
  { timeout: 240_000 + OUTAGE_SECONDS * 1000 },
  async () => {
    const controlPlane = await startControlPlane();
    onTestFinished(() => controlPlane.stop());
    const rig = await deploy(controlPlane.info, { env: { LEASE_SECONDS: String(LEASE_SECONDS) } });
    onTestFinished(() => rig.close());
    const { sim, processes } = rig;
    await rig.start({ POD_NAME: "stowage-1" });
    const doomed = await rig.provision();
    sim.holdJobs();
    const claims = await Promise.all(Array.from({ length: 12 }, () => rig.claim()));
    await until("Heketi's slots to fill", () => sim.operations().length === 8);
    await rig.delete(doomed.claim);
    const all = (probe) => Promise.all(processes.map(probe));
    const statuses = (path) => all(async (replica) => (await replica.http(path)).status);

    await controlPlane.stopApiServer();
    // This one has never seen the API server.
    rig.spawn({ POD_NAME: "stowage-2" });
    await until("no replica to lead", async () => !(await all((one) => one.metric("stowage_leader"))).includes(1));
    const changes = () => sim.requests.filter(({ method }) => method !== "GET").length;
    const changesBefore = changes();
    sim.releaseJobs();
    await sleep(OUTAGE_SECONDS * 1000);

    await until("no replica to be ready", async () => !(await statuses("/readyz")).includes(200));
    expect(await statuses("/healthz")).toEqual([200, 200, 200]);
    expect((await processes[0].http("/readyz")).text).toMatch(/ECONNREFUSED.*Fix: Check the health/);
    expect(changes()).toBe(changesBefore);

    await controlPlane.startApiServer();
    await controlPlane.restartControllerManager();
    await mapLimited([...claims, await rig.claim()], 1, (claim) => rig.bound(claim, { timeout: 120_000 }));
    await rig.gone(doomed.pv);
    await all((replica) => replica.ready());
    await checkInvariants(rig);
    expect(sim.volumes()).toHaveLength(13);
  },
);

/** A leader that knows of a claim which `restore` takes back. */
async function stageRestore(deployRig, leaseSeconds) {
  const controlPlane = await startControlPlane();
  onTestFinished(() => controlPlane.stop());
  const rig = await deployRig(controlPlane.info, { env: { LEASE_SECONDS: String(leaseSeconds) } });
  onTestFinished(() => rig.close());
  const lease = await rig.lease();
  const restore = controlPlane.backUp();
  // More changes than the restored cluster makes by itself while the test waits.
  const count = (n) => rig.patch(lease, { metadata: { annotations: { count: String(n) } } });
  await mapLimited(Array(1_500).keys(), 4, count);
  const lost = await rig.claim({ accessModes: ["ReadWriteMany"] });
  await rig.event(lost, "ProvisioningFailed");
  return { rig, restore };
}

test("a replica that outlives a restore of etcd lists everything again", { timeout: 240_000 }, async () => {
  const { rig, restore } = await stageRestore(deploy, LEASE_SECONDS);
  await restore();
  await rig.provision();
  expect(await rig.stowage.metric("stowage_waiting_claims")).toBe(0);
  await checkInvariants(rig);
});

test("it does so too when a load balancer hides the restore from all but one watch", { timeout: 240_000 }, async () => {
  const { rig, restore } = await stageRestore(deployProxied, 600);
  // Fresh watches do not time out during the restore.
  const before = rig.kube.calls.length;
  const count = rig.kube.cutWatches();
  const reopened = () => rig.kube.calls.slice(before).filter(({ isWatch, reply }) => isWatch && reply);
  await until("the watches to reopen", () => reopened().length >= count);
  rig.kube.silenceWatches();
  await restore();
  rig.kube.cutWatches(/^(?!.*leases)/);
  rig.kube.expireWatches(/leases/);

  await rig.provision();
  expect(await rig.stowage.metric("stowage_waiting_claims")).toBe(0);
  await checkInvariants(rig);
});
