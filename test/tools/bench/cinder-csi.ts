// Stowage and the real cinder-csi take turns on one real OpenStack, each time in a new cluster and a new project.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { SIDECARS } from "../../support/csi-sidecars.ts";
import { addMachine } from "../../support/machines.ts";
import { DRIVER, installCinderCsi, startPrograms } from "../../support/openstack/cinder-csi.ts";
import { startOpenStack } from "../../support/openstack/cloud.ts";
import { cloudConf, startProject } from "../../support/openstack/project.ts";
import { sleep, until } from "../../support/wait.ts";
import { CINDER_PAGE_SIZE } from "./cinder.ts";
import { ratio } from "./figures.ts";
import { alternate, LONG, peakMibOf, sumOver, timed, trial } from "./trial.ts";

const SINGLES = 3;
const BATCH = 10;
const RIVAL = "cinder-csi";

/** Every request that the two APIs have answered so far, also those that Nova sent to Cinder. */
const requestsIn = ({ folder }) =>
  ["cinder-api", "nova-api"].flatMap(
    (service) => readFileSync(join(folder, `${service}.log`), "utf8").match(/(?<=")[A-Z]+ \S+(?= HTTP\/1)/g) ?? [],
  );

/** Resolves with what stands in for csi-attacher. */
async function startRival(programs, { cluster, rig }) {
  await rig.api.delete("StorageClass", rig.className);
  await rig.api.create({ kind: "StorageClass", metadata: { name: rig.className }, provisioner: DRIVER });
  const { processes, attacher } = await startPrograms(programs, cluster.info, rig.api, cloudConf(rig.sim), "bench");
  rig.processes.push(...processes);
  await Promise.all(processes.slice(1).map((one) => one.logged(/acquired lease/i)));
  return attacher;
}

async function register({ api }, { vm, node: { metadata } }) {
  const drivers = [{ name: DRIVER, nodeID: vm.id }];
  await api.create({ kind: "CSINode", metadata: { name: metadata.name }, spec: { drivers } });
}

async function measure(cloud, bench, attacher) {
  const { rig, burst, attach, detach, move } = bench;
  const machines = [await addMachine(rig), await addMachine(rig)];
  if (attacher) await Promise.all(machines.map((machine) => register(rig, machine)));
  const volumes = [];
  async function claimAndAttach() {
    const [name] = (await burst(1)).names;
    const claim = await rig.api.get("PersistentVolumeClaim", `${rig.tenant}/${name}`);
    const pv = await rig.api.get("PersistentVolume", claim.spec.volumeName);
    const volume = { claim, pv, attachment: await attach(pv, machines[0], attacher) };
    volumes.push(volume);
    return volume;
  }
  const moveOver = async (volume) =>
    void (volume.attachment = (await move(volume.pv, volume.attachment, machines[1], attacher)).attachment);
  /** OpenStack goes on working for a moment after each change, which is not to count against the next. */
  const afterRest = (work) => sleep(1_000).then(() => timed(work));

  await moveOver(await claimAndAttach());
  const before = requestsIn(cloud).length;
  const [claimMs, moveMs] = [[], []];
  for (let index = 0; index < SINGLES; index++) {
    claimMs.push(await afterRest(claimAndAttach));
    moveMs.push(await afterRest(() => moveOver(volumes.at(-1))));
  }
  const batchMs = await afterRest(() => Promise.all(Array.from({ length: BATCH }, claimAndAttach)));
  const drainMs = await afterRest(() => Promise.all(volumes.slice(-BATCH).map(moveOver)));

  await Promise.all(volumes.map(({ attachment }) => detach(attachment, attacher)));
  await Promise.all(volumes.map(({ claim }) => rig.delete(claim)));
  const areGone = async () => (await attacher?.runRound(), (await rig.api.list("PersistentVolume")).length === 0);
  await until("the PVs to go", areGone, { ...LONG, interval: 250 });
  // cinder-csi lets a PV go while Cinder is still deleting its volume.
  await sleep(3_000);
  const requests = requestsIn(cloud).length - before;
  const mib = sumOver(rig, peakMibOf);
  return { claimMs, moveMs, batchMs, drainMs, requests, mib };
}

export async function cinderCsi({ runs, against }) {
  const programs = against ? undefined : installCinderCsi({ sidecars: Object.keys(SIDECARS), isOptimised: true });
  const other = against ?? RIVAL;
  const cloud = await startOpenStack({ pageSize: CINDER_PAGE_SIZE });
  const samples = await alternate(Math.min(runs, 3), ["stowage", other], async (subject) => {
    const sim = await startProject(cloud.info);
    return trial({ subject: subject === RIVAL ? undefined : subject, backend: "cinder", sim }, async (bench) =>
      measure(cloud.info, bench, subject === RIVAL ? await startRival(programs, bench) : undefined),
    ).finally(sim.close);
  }).finally(cloud.stop);
  const row = (name, target, key, unit) => {
    const pair = [samples.stowage, samples[other]].map((all) => all.flatMap((sample) => sample[key]));
    return ratio(`Cinder: ${name}`, target, pair, unit, against ? "other build" : RIVAL);
  };
  return [
    row("one claim, until its disk is attached", 0.4, "claimMs", "ms"),
    row("one move to another server", 0.3, "moveMs", "ms"),
    row("ten claims at once, until attached", 0.7, "batchMs", "ms"),
    row("a drain of ten disks", 0.7, "drainMs", "ms"),
    row("requests to Cinder and Nova, with the deletes", 0.9, "requests", "requests"),
    row("peak memory", 0.35, "mib", "MiB"),
  ];
}
