// What Stowage asks of the API server, of Heketi and of the machine.
import { mapLimited } from "../../../src/base/async.ts";
import { proxyApiServer } from "../../support/proxy.ts";
import { sleep, until } from "../../support/wait.ts";
import { ratio, round } from "./figures.ts";
import { cpuMsOf, peakMibOf, trial } from "./trial.ts";

const count = (measure, value, target, detail) => ({ measure, value, unit: "", target, detail });

export function requests() {
  return trial({}, async ({ cluster, rig, burst, singles, drained }) => {
    await rig.putClass();
    const proxy = await proxyApiServer(cluster.info);
    await rig.start({ KUBECONFIG: rig.kubeconfig(proxy.url) });
    const during = async (activity) => {
      await drained();
      const from = proxy.calls.length;
      await activity();
      await drained();
      return proxy.calls.slice(from).filter(({ isWatch, path }) => !isWatch && !path.includes("/leases/"));
    };
    await singles(1);
    const busy = await during(() => burst(100));
    const idle = await during(() => sleep(25_000));
    await proxy.close();
    const reads = busy.filter(({ method }) => method === "GET").length;
    return [
      count("API writes per claim, with CHAP", (busy.length - reads) / 100, 6, "100 claims at once"),
      count("API reads per claim", reads / 100, 0, "100 claims at once"),
      count("Idle requests besides watches and the Lease", idle.length, 0, "over 25 s"),
    ];
  });
}

export function recovery() {
  return trial({}, async ({ rig }) => {
    const unaccounted = 50;
    const volumes = Array.from({ length: 5_000 }, (_, index) => rig.sim.plant({ name: `planted_${index}` }));
    await mapLimited(volumes.slice(unaccounted), 32, ({ id }) =>
      rig.api.create({
        apiVersion: "v1",
        kind: "PersistentVolume",
        metadata: { name: `planted-${id}`, annotations: { "gluster.org/volume-id": id } },
        spec: { ...SIZE_AND_MODE, iscsi: iscsiOf(id) },
      }),
    );
    await rig.start();
    rig.sim.holdJobs();
    const claim = await rig.claim();
    await until("the create", () => rig.sim.operations().length > 0);
    await rig.stowage.kill();
    rig.sim.releaseJobs();
    const from = rig.sim.requests.length;
    await rig.start();
    await rig.bound(claim);

    const fetched = new Set(
      rig.sim.requests.slice(from).flatMap(({ path }) => /^\/blockvolumes\/(\w+)/.exec(path)?.[1] ?? []),
    );
    const detail = `${unaccounted} strangers and the claim's own have no PV`;
    return [count("Volumes fetched after a kill, of 5,000", fetched.size, unaccounted + 1, detail)];
  });
}

const SIZE_AND_MODE = { capacity: { storage: "1Gi" }, accessModes: ["ReadWriteOnce"], storageClassName: "other" };
const iscsiOf = (id) => ({ targetPortal: "192.0.2.11", iqn: `iqn.2016-12.org.example:${id}`, lun: 0 });

/** Bound pairs of another provisioner, written as the PV controller would leave them. */
function seedOthers({ api, claim: createClaim, tenant }, total) {
  return mapLimited([...Array(total).keys()], 32, async (index) => {
    const name = `other-${index}`;
    const annotations = { "pv.kubernetes.io/bind-completed": "yes" };
    const claim = await createClaim({ name, storageClassName: "other", volumeName: name, metadata: { annotations } });
    const claimRef = { namespace: tenant, name, uid: claim.metadata.uid };
    await api.create({
      metadata: { name },
      kind: "PersistentVolume",
      spec: { ...SIZE_AND_MODE, claimRef, iscsi: iscsiOf(claim.metadata.uid) },
    });
    await api.patch(
      "PersistentVolumeClaim",
      `${tenant}/${name}`,
      { status: { phase: "Bound", capacity: SIZE_AND_MODE.capacity } },
      "/status",
    );
  });
}

export async function growth() {
  const perClaim = (total, andThen) =>
    trial({ subject: "plain" }, async (bench) => {
      const { rig, burst, singles, drained } = bench;
      await singles(3);
      const before = cpuMsOf(rig.stowage.pid);
      const { ms } = await burst(total);
      await drained();
      return { ms: ms / total, cpu: (cpuMsOf(rig.stowage.pid) - before) / total, more: await andThen?.(bench) };
    });
  // The machine's speed drifts, so the short trials stand on both sides of the long one.
  const small = [await perClaim(1_000), await perClaim(1_000)];
  const large = await perClaim(10_000, async ({ cluster, rig, drained }) => {
    await cluster.stopControllerManager();
    await seedOthers(rig, 10_000);
    await drained();
    const running = peakMibOf(rig.stowage.pid);
    await rig.stowage.stop();
    await rig.start();
    await drained();
    return { running, restarted: peakMibOf(rig.stowage.pid) };
  });
  small.push(await perClaim(1_000), await perClaim(1_000));
  const { running, restarted } = large.more;
  return [
    ratio("Time per claim at 10,000 claims", 1.3, [[large.ms], small.map(({ ms }) => ms)], "ms", "at 1,000"),
    ratio(
      "Stowage's CPU per claim at 10,000 claims",
      1.3,
      [[large.cpu], small.map(({ cpu }) => cpu)],
      "ms",
      "at 1,000",
    ),
    {
      measure: "Peak memory, 10,000 claims of ours and 10,000 others",
      value: Math.max(running, restarted),
      unit: " MiB",
      target: 200,
      detail: `${round(running)} MiB in the process that made them; ${round(restarted)} MiB in a fresh one`,
    },
  ];
}
