// Volumes that change machines, against the time that the back end's own work takes.
import { addMachine } from "../../support/machines.ts";
import { sleep } from "../../support/wait.ts";
import { amount, ratio, spread } from "./figures.ts";
import { timed, trial } from "./trial.ts";

const CHANGE_MS = 500;
const WARM_UP = 2;

/** For each simulator: its options, and a reading of how long it has spent on attaches and detaches so far. */
const SIMULATORS = {
  // A shared volume has nothing to attach, and kubelet logs in to a block volume by itself.
  "heketi-file": () => ({ busyMs: () => 0 }),
  ovirt() {
    let total = 0;
    const change = async () => void (total += await timed(() => sleep(CHANGE_MS)));
    return { options: { hooks: { plugged: change, unplugged: change } }, busyMs: () => total };
  },
  vsphere: () => ({
    options: { taskMs: CHANGE_MS },
    busyMs: ({ tasks }) => tasks.reduce((sum, { startedAt, endedAt }) => sum + endedAt - startedAt, 0),
  }),
};

/** Moves one volume to and fro. Gives the time of each move, and the simulator's share of it. */
async function shuttle({ rig, burst, pvsOf, attach, detach, move }, machines, count, busyMs) {
  const [pv] = await pvsOf((await burst(1)).names);
  let attachment = await attach(pv, machines[0]);
  const samples = [];
  for (let index = 1; index <= WARM_UP + count; index++) {
    // An uneven rest, so that the moves do not fall into step with any poll.
    await sleep(100 + ((index * 37) % 100));
    const before = busyMs(rig.sim);
    const moved = await move(pv, attachment, machines[index % 2]);
    samples.push({ ms: moved.ms, ownMs: busyMs(rig.sim) - before });
    attachment = moved.attachment;
  }
  await detach(attachment);
  return samples.slice(WARM_UP);
}

function withTwoMachines(backend, measure) {
  const { options, busyMs } = SIMULATORS[backend]();
  return trial({ subject: "stowage", backend, simulator: options }, async (bench) => {
    const { rig } = bench;
    const vmFor = () => (rig.sim.addVm ? undefined : { id: crypto.randomUUID() });
    return measure(bench, [await addMachine(rig, vmFor()), await addMachine(rig, vmFor())], busyMs);
  });
}

export async function moves({ runs }) {
  const figures = [];
  for (const backend of Object.keys(SIMULATORS)) {
    const samples = await withTwoMachines(backend, (bench, machines, busyMs) =>
      shuttle(bench, machines, 2 * runs, busyMs),
    );
    const detail = `${spread(
      samples.map(({ ms }) => ms),
      "ms",
    )}; back end ${spread(
      samples.map(({ ownMs }) => ownMs),
      "ms",
    )}`;
    figures.push(
      amount(
        `One move on ${backend}, beyond the back end's time`,
        150,
        samples.map(({ ms, ownMs }) => ms - ownMs),
        "ms",
        detail,
      ),
    );
  }
  return figures;
}

export function drain({ runs }) {
  return withTwoMachines("vsphere", async (bench, machines, busyMs) => {
    const { burst, pvsOf, attach, move } = bench;
    const one = (await shuttle(bench, machines, runs, busyMs)).map(({ ms }) => ms / 1000);
    const pvs = await pvsOf((await burst(20)).names);
    let attachments = await Promise.all(pvs.map((pv) => attach(pv, machines[0])));
    const all = [];
    for (let run = 1; run <= runs; run++) {
      const moved = await Promise.all(pvs.map((pv, index) => move(pv, attachments[index], machines[run % 2])));
      attachments = moved.map(({ attachment }) => attachment);
      all.push(Math.max(...moved.map(({ ms }) => ms)) / 1000);
    }
    return [ratio("A drain of 20 vSphere disks", 2, [all, one], "s", "one disk")];
  });
}
