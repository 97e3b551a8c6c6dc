// What Stowage asks of the API server, of Heketi and of the machine.
import { mapLimited } from "../../../src/base/async.ts";
import { freePort } from "../../support/ports.ts";
import { runCommand } from "../../support/process.ts";
import { proxyApiServer } from "../../support/proxy.ts";
import { unique } from "../../support/rig.ts";
import { sleep, until } from "../../support/wait.ts";
import { amount, median, ratio } from "./figures.ts";
import { peakMibOf, trial } from "./trial.ts";

const count = (measure, value, target, detail) => amount(measure, target, [value], "", detail);

export function requests() {
  return trial({}, async ({ cluster, rig, burst, singles, drained }) => {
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
    // The look for the snapshot CRDs goes on whether there are claims or not, and is counted as idle.
    const callsFor = async (activity) => (await during(activity)).filter(({ path }) => path !== "/apis");
    const [single, busy] = [await callsFor(() => singles(20)), await callsFor(() => burst(100))];
    const idle = await during(() => sleep(25_000));
    await proxy.close();
    const writesIn = (calls) => calls.filter(({ method }) => method !== "GET").length;
    return [
      count("API writes per claim, without CHAP", writesIn(single) / 20, 4, "20 claims, one at a time"),
      count("API writes per claim of a burst", writesIn(busy) / 100, 4, "100 claims at once"),
      count("API reads per claim", (busy.length - writesIn(busy)) / 100, 0, "100 claims at once"),
      count("Idle requests besides watches and the Lease", idle.length, undefined, "over 25 s"),
    ];
  });
}

export function footprint() {
  return trial({ subject: "stowage" }, async ({ rig, burst, drained }) => {
    const peakAfterRestart = async () => {
      await drained();
      await rig.stowage.stop();
      await rig.start();
      await burst(1);
      await drained();
      return peakMibOf(rig.stowage.pid);
    };
    const empty = await peakAfterRestart();
    for (let batch = 0; batch < 10; batch++) await burst(500);
    const full = await peakAfterRestart();
    return [ratio("Memory after a restart, with 5,000 volumes", undefined, [[full], [empty]], "MiB", "with none,")];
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

export function isolation() {
  return trial({ subject: "stowage" }, async ({ rig, singles }) => {
    const idle = (await singles(45)).slice(15);
    const dead = unique("dead");
    await rig.putClass({ name: dead, parameters: { resturl: `http://127.0.0.1:${await freePort()}` } });
    await mapLimited(Array.from({ length: 500 }), 32, () => rig.claim({ storageClassName: dead }));
    await until("500 failures", async () => (await rig.stowage.metric("stowage_waiting_claims")) === 500);
    await sleep(5_000);
    return [ratio("One claim while 500 are stuck on a dead back end", 1.5, [await singles(100), idle], "ms", "idle")];
  });
}

export function startUp() {
  return trial({}, async ({ rig }) => {
    const [bare, ready] = [[], []];
    for (let run = 0; run < 15; run++) {
      let started = performance.now();
      await runCommand(process.execPath, ["-e", ""]);
      bare.push(performance.now() - started);

      const port = await freePort();
      const env = { HTTP_ADDRESS: `127.0.0.1:${port}` };
      started = performance.now();
      const stowage = rig.spawn(env);
      await until("/readyz", async () => (await fetch(`http://127.0.0.1:${port}/readyz`)).ok, { interval: 10 });
      ready.push(performance.now() - started);
      await stowage.stop();
    }
    return [ratio("Start to ready", 10, [ready, [median(bare)]], "ms", "bare node")];
  });
}
