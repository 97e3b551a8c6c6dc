// Latency and throughput, each against its floor.
import { mapLimited } from "../../../src/base/async.ts";
import { freePort } from "../../support/ports.ts";
import { runCommand } from "../../support/process.ts";
import { unique } from "../../support/rig.ts";
import { sleep, until } from "../../support/wait.ts";
import { median, ratio, round, spread } from "./figures.ts";
import { cpuMsOf, peakMibOf, trial } from "./trial.ts";

const SUBJECTS = ["floor", "plain", "chap", "intent"];

/** Runs the subjects in turn, so that a drift in the machine's speed strikes them alike. */
async function alternate(runs, subjects, options, measure) {
  const samples = Object.fromEntries(subjects.map((subject) => [subject, []]));
  for (let run = 0; run < runs; run++) {
    for (const subject of subjects) samples[subject].push(await trial({ subject, ...options }, measure));
  }
  return samples;
}

function againstFloor(measure, target, samples, valuesOf, unit) {
  const [floor, plain, chap, intent] = SUBJECTS.map((subject) => samples[subject].flatMap(valuesOf));
  return [
    ratio(measure, target, [plain, floor], unit),
    ratio("… with CHAP", undefined, [chap, floor], unit),
    ratio("… the floor, with an intent", undefined, [intent, floor], unit),
  ];
}

export async function single(runs) {
  const samples = await alternate(runs, SUBJECTS, {}, async ({ singles }) => (await singles(30)).slice(5));
  return againstFloor("One claim, created to Bound", 1.6, samples, (latencies) => latencies, "ms");
}

export const burstOf = (count) => async (runs) => {
  const samples = await alternate(runs, SUBJECTS, {}, async ({ cluster, rig, subject, burst, singles, drained }) => {
    await singles(3);
    const pids = { provisioner: rig.stowage.pid, "bench and simulator": process.pid };
    for (const program of ["kube-apiserver", "etcd", "kube-controller-manager"]) pids[program] = cluster.pidOf(program);
    const before = Object.values(pids).map(cpuMsOf);
    const seconds = (await burst(count)).ms / 1000;
    const cpu = Object.entries(pids).map(([name, pid], index) => [name, (cpuMsOf(pid) - before[index]) / count]);
    if (count === 300 && ["plain", "chap"].includes(subject)) await drained();
    return { seconds, cpu: Object.fromEntries(cpu), mib: peakMibOf(rig.stowage.pid) };
  });
  const cpuOf = (subject, name) => median(samples[subject].map(({ cpu }) => cpu[name]));
  const profile = Object.keys(samples.plain[0].cpu).map((name) => ({
    measure: `… CPU per claim: ${name}`,
    value: cpuOf("plain", name),
    unit: " ms",
    detail: `floor ${round(cpuOf("floor", name))} ms; with an intent ${round(cpuOf("intent", name))} ms`,
  }));
  const peaks = [...samples.plain, ...samples.chap].map(({ mib }) => mib);
  const memory = {
    measure: "Peak memory after 300 claims",
    value: Math.max(...peaks),
    unit: " MiB",
    target: 100,
    detail: spread(peaks, "MiB"),
  };
  return [
    ...againstFloor(
      `${count.toLocaleString("en")} claims at once, until all are Bound`,
      1.25,
      samples,
      ({ seconds }) => seconds,
      "s",
    ),
    ...(count === 300 ? [...profile, memory] : []),
  ];
};

export async function slowJobs(runs) {
  const limit = [(200 * 0.5) / 8];
  const samples = await alternate(
    runs,
    ["plain", "chap"],
    { simulator: { jobMs: 500 } },
    async ({ rig, burst, singles, drained }) => {
      await singles(1);
      const { names, ms } = await burst(200);
      await drained();
      const volumesLeft = async () => (await rig.api.list("PersistentVolume", "", "limit=2")).length;
      const started = performance.now();
      await mapLimited(names, 32, (name) => rig.api.delete("PersistentVolumeClaim", `${rig.tenant}/${name}`));
      await until("the volumes to go", () => rig.sim.volumes().length === 1, { interval: 5 });
      await until("the PVs to go", async () => (await volumesLeft()) === 1, { interval: 5 });
      return [ms / 1000, (performance.now() - started) / 1000];
    },
  );
  const against = (measure, target, subject, index) =>
    ratio(measure, target, [samples[subject].map((pair) => pair[index]), limit], "s", "limit");
  return [
    against("200 claims, jobs of 500 ms, 8 in flight", 1.04, "plain", 0),
    against("… with CHAP", undefined, "chap", 0),
    against("Deleting those 200", 1.04, "plain", 1),
    against("… with CHAP", undefined, "chap", 1),
  ];
}

export function isolation() {
  return trial({ subject: "plain" }, async ({ rig, singles }) => {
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
