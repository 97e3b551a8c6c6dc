// Real Cinder and Nova, against a script that sends the same changes and only waits for their end.
import { mapLimited } from "../../../src/base/async.ts";
import { addMachine } from "../../support/machines.ts";
import { startOpenStack } from "../../support/openstack/cloud.ts";
import { startProject } from "../../support/openstack/project.ts";
import { logIn } from "../../support/openstack/session.ts";
import { until } from "../../support/wait.ts";
import { amount, median, ratio, spread } from "./figures.ts";
import { growthOfPolls } from "./polls.ts";
import { alternate, LONG, timed, trial } from "./trial.ts";

/** Cinder's default. The tests set a far smaller one. */
export const CINDER_PAGE_SIZE = 1_000;
const VOLUMES = 50;
const CREATES_AT_ONCE = 8;
/** Polls take CPU from OpenStack itself, so a batch is quickest with few. A lone change is watched closely. */
const POLL = { batch: { ...LONG, interval: 250 }, lone: { ...LONG, interval: 25 } };

/** It goes through the same gateway as Stowage, as the same user. */
async function scriptFor({ url, name, password }) {
  const urls = { identity: `${url}/identity/v3`, volume: `${url}/volume/v3`, compute: `${url}/compute/v2.1` };
  const { volume, compute } = await logIn(urls, name, password);
  const noneIs = (status) =>
    until(
      `no volume to be ${status}`,
      async () => (await volume("GET", `/volumes?status=${status}`)).volumes.length === 0,
      POLL.batch,
    );
  const plug = (volumeId, vm) =>
    compute("POST", `/servers/${vm.id}/os-volume_attachments`, { volumeAttachment: { volumeId } });
  const becomes = (id, status) =>
    until(
      `volume ${id} to be ${status}`,
      async () => (await volume("GET", `/volumes/${id}`)).volume.status === status,
      POLL.lone,
    );
  return {
    async create(count) {
      const made = await mapLimited(Array(count).keys(), CREATES_AT_ONCE, () =>
        volume("POST", "/volumes", { volume: { size: 1 } }),
      );
      await noneIs("creating");
      return made.map((reply) => reply.volume.id);
    },
    /** Nova takes one attach at a time for each server. */
    async attachAll(ids, vms) {
      await Promise.all(
        vms.map(async (vm, place) => {
          for (const id of ids.filter((_, index) => index % vms.length === place)) await plug(id, vm);
        }),
      );
      for (const status of ["reserved", "attaching"]) await noneIs(status);
    },
    async attach(id, vm) {
      await plug(id, vm);
      await becomes(id, "in-use");
    },
    async move(id, from, to) {
      await compute("DELETE", `/servers/${from.id}/os-volume_attachments/${id}`);
      await becomes(id, "available");
      // Nova refuses the attach until it, too, has let go.
      await until("Nova to take the attach", () => plug(id, to), POLL.lone);
      await becomes(id, "in-use");
    },
  };
}

async function batches({ rig, burst, pvsOf, attach }, script, runs) {
  const samples = await alternate(runs, ["stowage", "script"], async (subject) => {
    const machines = await Promise.all([0, 1, 2].map(() => addMachine(rig)));
    if (subject === "script") {
      let ids;
      const createMs = await timed(async () => (ids = await script.create(VOLUMES)));
      return [
        createMs,
        await timed(() =>
          script.attachAll(
            ids,
            machines.map(({ vm }) => vm),
          ),
        ),
      ];
    }
    const { names, ms } = await burst(VOLUMES);
    const pvs = await pvsOf(names);
    return [ms, await timed(() => Promise.all(pvs.map((pv, index) => attach(pv, machines[index % 3]))))];
  });
  const pair = (step) => [samples.stowage, samples.script].map((all) => all.map((times) => times[step] / 1000));
  return [
    ratio("50 claims on Cinder, until Bound", 1.1, pair(0), "s", "script"),
    ratio("Their attach to three servers", 1.1, pair(1), "s", "script"),
  ];
}

async function moves({ rig, burst, pvsOf, attach, move }, script, count) {
  const machines = [await addMachine(rig), await addMachine(rig)];
  const [[pv], [id]] = [await pvsOf((await burst(1)).names), await script.create(1)];
  let attachment = await attach(pv, machines[0]);
  await script.attach(id, machines[0].vm);
  const [ours, its] = [[], []];
  for (let index = 1; index <= count; index++) {
    const [from, to] = [machines[(index + 1) % 2], machines[index % 2]];
    const moved = await move(pv, attachment, to);
    attachment = moved.attachment;
    ours.push(moved.ms);
    its.push(await timed(() => script.move(id, from.vm, to.vm)));
  }
  const detail = `${spread(ours, "ms")}; script ${spread(its, "ms")}`;
  return amount("One move on cinder, beyond the script's time", 150, [median(ours) - median(its)], "ms", detail);
}

export async function cinder({ runs }) {
  const cloud = await startOpenStack({ pageSize: CINDER_PAGE_SIZE });
  const sim = await startProject(cloud.info);
  await sim.setQuota({ volumes: -1, gigabytes: -1 });
  await sim.admin.compute("PUT", `/os-quota-sets/${sim.projectId}`, {
    quota_set: { instances: -1, cores: -1, ram: -1 },
  });
  const script = await scriptFor(sim);
  return trial({ subject: "stowage", backend: "cinder", sim }, async (bench) => {
    const move = await moves(bench, script, 2 * runs);
    const batch = await batches(bench, script, Math.min(runs, 3));
    return [...batch, move, await growthOfPolls(bench, "creates", sim.fault("create", "hang"))];
  }).finally(() => sim.close().then(cloud.stop));
}
