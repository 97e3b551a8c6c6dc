// A create that is sent, never answered, and lands after the search that found nothing.
import { describe } from "vitest";
import { deferred } from "../../src/base/async.ts";
import { destroyed, lose } from "../support/backups.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { until } from "../support/wait.ts";

const NO_LOGIN = {
  simulator: { auth: false },
  storageClass: { parameters: { restuser: undefined, restsecretname: undefined, restsecretnamespace: undefined } },
};
const madeBy = (sim) => sim.history.filter(({ event }) => event === "created").map(({ id }) => id);

/** Resolves once the process has died with the claim's create in transit. `land` delivers it, and gives its volume. */
async function stageDelayedCreate(stage, options, path) {
  const rig = await stage(options);
  const arrival = deferred();
  const fault = rig.sim.inject({ method: "POST", path, arriveAfter: arrival.promise });
  const claim = await rig.claim();
  await until("the create", () => fault.hits);
  await rig.stowage.kill();
  rig.expected.spares = true;
  async function land() {
    const earlier = madeBy(rig.sim).length;
    arrival.resolve();
    return until("the late volume", () => madeBy(rig.sim)[earlier]);
  }
  return { rig, claim, land };
}

scenario("a Heketi with no login makes a second volume, which a later leader removes", async ({ stage, expect }) => {
  const { rig, claim, land } = await stageDelayedCreate(stage, NO_LOGIN, "/blockvolumes");
  await rig.start();
  const pv = await rig.bound(claim);
  await rig.stowage.kill();
  const late = await land();
  await rig.start();
  await rig.event(claim, "VolumeDeleting", new RegExp(`Removed volume ${late}`));
  expect(rig.sim.volumes().map(({ id }) => id)).toEqual([volumeIdOf(pv)]);
});

scenario("the volume that a PV once recorded is not taken for the late one", async ({ stage, expect }) => {
  const { rig, claim, land } = await stageDelayedCreate(stage, NO_LOGIN, "/blockvolumes");
  await rig.start();
  const pv = await rig.bound(claim);
  await lose(rig, { claim, pv });
  const late = await land();
  await until("its removal", () => destroyed(rig.sim).length > 0);
  expect(destroyed(rig.sim)).toEqual([late]);
  rig.expected.retained.push(volumeIdOf(pv));
});

describe.each([
  ["a Heketi with no login", NO_LOGIN, "/blockvolumes"],
  ["an oVirt engine", { backend: "ovirt" }, "/disks"],
])("%s", (_, options, path) => {
  scenario("keeps no volume for a claim that went before its create landed", async ({ stage, expect }) => {
    const { rig, claim, land } = await stageDelayedCreate(stage, options, path);
    await rig.delete(claim);
    await rig.start();
    await rig.gone(claim);
    await land();
    await rig.event(await rig.lease(), "VolumeDeleting", /no PV ever recorded/);
    expect(rig.sim.volumes()).toEqual([]);
  });
});
