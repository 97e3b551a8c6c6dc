// Claims on Heketi, against csi-provisioner and against the back end's own limit.
import { releasedCommand, SECOND_RELEASE } from "../../support/released.ts";
import { amount, ratio } from "./figures.ts";
import { installPeer } from "./peer.ts";
import { alternate, cpuMsOf, peakMibOf, sumOver, trial } from "./trial.ts";
import { watchStates } from "./watch.ts";

const WARM_UP = 5;

/** With `against`, that build of Stowage takes the peer's place. */
async function compare({ runs, against }, peers, measure, options = {}) {
  if (!against && peers.length > 0) installPeer();
  const subjects = ["stowage", ...(against ? [against] : peers)];
  const samples = await alternate(runs, subjects, (subject) => trial({ subject, ...options }, measure));
  const pair = (valuesOf) => [samples.stowage, samples[against ?? "peer"]].map((all) => all.flatMap(valuesOf));
  return { samples, pair, name: against ? "other build" : "peer" };
}

/** When Stowage had made the last of the writes that it puts off. The watches begin only once all are Bound. */
async function deferredWritesEnd({ access }, names) {
  const isHeld = ({ metadata }) => metadata.finalizers?.some((one) => one.startsWith("stowage")) ?? false;
  const claims = watchStates(access, "PersistentVolumeClaim", isHeld);
  const events = watchStates(
    access,
    "Event",
    ({ reason }) => reason,
    ({ involvedObject }) => involvedObject.name,
  );
  const writes = names.flatMap((name) => [claims.reached(name, false), events.reached(name, "ProvisioningSucceeded")]);
  const times = await Promise.all(writes);
  for (const watch of [claims, events]) watch.stop();
  return Math.max(...times);
}

export async function claims(options) {
  const { samples, pair, name } = await compare(options, ["peer"], async ({ cluster, rig, burst, singles }) => {
    const latencies = (await singles(WARM_UP + 25)).slice(WARM_UP);
    const before = sumOver(rig, cpuMsOf);
    const { names, started, ms } = await burst(300);
    const laterMs = (await deferredWritesEnd(cluster.info, names)) - started - ms;
    return { latencies, seconds: ms / 1000, later: laterMs / 1000, cpuMs: (sumOver(rig, cpuMsOf) - before) / 300 };
  });
  const row = (measure, target, key, unit) =>
    ratio(
      measure,
      target,
      pair((sample) => sample[key]),
      unit,
      name,
    );
  return [
    row("Heketi: one claim, until Bound", 1, "latencies", "ms"),
    row("Heketi: a burst of 300, until all are Bound", 1, "seconds", "s"),
    amount(
      "After that, until the last event and finalizer",
      10,
      samples.stowage.map(({ later }) => later),
      "s",
    ),
    row("CPU for each claim of that burst", undefined, "cpuMs", "ms"),
  ];
}

/** The first burst warms the compiler up, and the second is measured until its last write. */
export async function cpu({ runs, against = releasedCommand(SECOND_RELEASE).at(-1) }) {
  const { pair } = await compare({ runs: Math.min(runs, 3), against }, [], async ({ rig, burst, drained }) => {
    const cpuAfterBurst = () =>
      burst(300)
        .then(() => drained())
        .then(() => cpuMsOf(rig.stowage.pid));
    const warm = await cpuAfterBurst();
    return ((await cpuAfterBurst()) - warm) / 300;
  });
  return [
    ratio(
      "CPU per claim, warm, all writes included",
      0.6,
      pair((ms) => ms),
      "ms",
      "released build",
    ),
  ];
}

export async function memory(options) {
  const runs = Math.min(options.runs, 3);
  const { pair, name } = await compare({ ...options, runs }, ["peer"], async ({ rig, burst, drained }) => {
    await burst(1_500);
    await drained();
    return sumOver(rig, peakMibOf);
  });
  return [
    ratio(
      "Peak memory with 1,500 claims",
      0.75,
      pair((mib) => mib),
      "MiB",
      name,
    ),
  ];
}

export async function jobs(options) {
  const measure = async ({ burst, singles }) => {
    await singles(1);
    return (await burst(200)).ms / 1000;
  };
  const { samples } = await compare(options, [], measure, { simulator: { jobMs: 500 } });
  const limit = [(200 * 0.5) / 8];
  return Object.values(samples).map((seconds, isOther) =>
    isOther
      ? ratio("… the other build", undefined, [seconds, limit], "s", "limit")
      : ratio("200 Heketi jobs of 500 ms, 8 at a time", 1.03, [seconds, limit], "s", "limit"),
  );
}
