// How the requests to a back end grow with the number of changes that wait there. Heketi cannot list its jobs.
import { mapLimited } from "../../../src/base/async.ts";
import { addMachine, requestAttachment } from "../../support/machines.ts";
import { sleep, until } from "../../support/wait.ts";
import { ratio } from "./figures.ts";
import { CLIENTS, LONG, trial } from "./trial.ts";

const WINDOW_MS = 3_000;
/** Room for noise. Requests that grew with their number would give 10. */
const NO_GROWTH = 1.5;

/** The back end must be holding its work back, until `release` is called. `begin` starts the change of that number. */
export async function growthOfPolls({ rig }, changes, release, begin = () => rig.claim()) {
  const count = () => rig.stowage.metric("stowage_backend_request_duration_seconds_count");
  const rateWith = async (numbers) => {
    await mapLimited(numbers, CLIENTS, begin);
    // The requests that begin the changes do grow with their number.
    await until(
      "the first requests to end",
      async () => {
        const before = rig.sim.history.length;
        await sleep(WINDOW_MS);
        return rig.sim.history.length === before;
      },
      LONG,
    );
    const before = await count();
    await sleep(WINDOW_MS);
    return [((await count()) - before) / (WINDOW_MS / 1000)];
  };
  const numbers = [...Array(100).keys()];
  const [few, many] = [await rateWith(numbers.slice(0, 10)), await rateWith(numbers.slice(10))];
  release();
  return ratio(
    `Requests with 100 ${changes} pending on ${rig.backend}`,
    NO_GROWTH,
    [many, few],
    "a second",
    "with 10,",
  );
}

export async function polls() {
  const figures = [];
  for (const backend of ["ovirt", "vsphere"]) {
    await trial({ subject: "stowage", backend }, async (bench) => {
      bench.rig.sim.holdJobs();
      figures.push(await growthOfPolls(bench, "creates", bench.rig.sim.releaseJobs));
    });
  }
  // oVirt answers an attach only when it has ended, so there is nothing to poll.
  await trial({ subject: "stowage", backend: "vsphere" }, async (bench) => {
    const { rig, burst, pvsOf } = bench;
    const pvs = await pvsOf((await burst(100)).names);
    const machines = await mapLimited(Array(20).keys(), 1, () => addMachine(rig));
    rig.sim.holdJobs();
    const begin = (number) => requestAttachment(rig, pvs[number], machines[Math.floor(number / 5)].node);
    figures.push(await growthOfPolls(bench, "attaches", rig.sim.releaseJobs, begin));
  });
  return figures;
}
