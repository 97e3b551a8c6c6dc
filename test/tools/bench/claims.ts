// Claims on Heketi, against csi-provisioner and against the back end's own limit.
import { amount, ratio } from "./figures.ts";
import { installPeer } from "./peer.ts";
import { alternate, cpuMsOf, peakMibOf, trial } from "./trial.ts";
import { watchStates } from "./watch.ts";

const WARM_UP = 5;

/** With `against`, that build of Stowage takes the peer's place. */
async function compare({ runs, against }, peers, measure, options = {}) {
  if (!against && peers.length > 0) installPeer();
  const subjects = ["stowage", ...(against ? [against] : peers)];
  const samples = await alternate(runs, subjects, (subject) => trial({ subject, ...options }, measure));
  const pair = (valuesOf, other = against ?? "peer") =>
    [samples.stowage, samples[other]].map((all) => all.flatMap(valuesOf));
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
  const { samples, pair, name } = await compare(
    options,
    ["peer", "idle peer"],
    async ({ cluster, rig, burst, singles }) => {
      const latencies = (await singles(WARM_UP + 25)).slice(WARM_UP);
      const before = cpuMsOf(rig.stowage.pid);
      const { names, started, ms } = await burst(300);
      const laterMs = (await deferredWritesEnd(cluster.info, names)) - started - ms;
      return { latencies, seconds: ms / 1000, later: laterMs / 1000, cpuMs: (cpuMsOf(rig.stowage.pid) - before) / 300 };
    },
  );
  const [burst, single] = [({ seconds }) => seconds, ({ latencies }) => latencies];
  const idle = (valuesOf, unit) =>
    options.against
      ? []
      : [ratio("… if the peer's driver makes no volume", undefined, pair(valuesOf, "idle peer"), unit, name)];
  return [
    ratio("A burst of 300, until all are Bound", 0.9, pair(burst), "s", name),
    ...idle(burst, "s"),
    amount(
      "After that, until the last event and finalizer",
      10,
      samples.stowage.map(({ later }) => later),
      "s",
    ),
    ratio(
      "CPU for each claim of the burst",
      undefined,
      pair(({ cpuMs }) => cpuMs),
      "ms",
      name,
    ),
    ratio("One claim, created to Bound", 0.9, pair(single), "ms", name),
    ...idle(single, "ms"),
  ];
}

export async function memory(options) {
  const runs = Math.min(options.runs, 3);
  const { pair, name } = await compare({ ...options, runs }, ["peer"], async ({ rig, burst, drained }) => {
    await burst(1_500);
    await drained();
    return peakMibOf(rig.stowage.pid);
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
