// Ten times the volumes. The control plane slows down by itself, so Stowage is held against floor.js beside it.
import { join } from "node:path";
import { addMachine } from "../../support/machines.ts";
import { sleep } from "../../support/wait.ts";
import { median, ratio, round } from "./figures.ts";
import { timed, trial } from "./trial.ts";

const SIZES = [500, 5_000];
const SAMPLES = 30;
const FLOOR = "floor.example.org";

/** Times claims and attaches of Stowage and of the floor in turn, and then an audit. */
async function sample({ rig, burst, pvsOf, attach, detach }, machine) {
  const times = { stowage: { claim: [], attach: [] }, floor: { claim: [], attach: [] } };
  for (let index = 0; index < SAMPLES; index++) {
    for (const [subject, storageClassName] of [
      ["stowage", rig.className],
      ["floor", "floor"],
    ]) {
      await sleep(100);
      const { names, ms } = await burst(1, { storageClassName });
      times[subject].claim.push(ms);
      if (!machine) continue;
      const pv = (await pvsOf(names))[0];
      await sleep(50);
      let attachment;
      times[subject].attach.push(await timed(async () => (attachment = await attach(pv, machine))));
      await detach(attachment);
    }
  }
  const auditMs = await timed(async () => {
    const { code, stdout, stderr } = await rig.cli(["audit"]);
    if (code !== 0) throw new Error(`audit failed: ${stdout}${stderr}`);
  });
  return { ...times, auditMs };
}

function scaleOn(backend) {
  const simulator = { ovirt: { lockMs: 0 }, vsphere: { taskMs: 0 } }[backend];
  return trial({ subject: "stowage", backend, simulator }, async (bench) => {
    const { cluster, rig, burst, drained } = bench;
    const stowage = rig.stowage;
    await rig.api.create({ kind: "StorageClass", metadata: { name: "floor" }, provisioner: FLOOR });
    const samples = [];
    for (const size of SIZES) {
      for (let missing; (missing = size - rig.sim.volumes().length) > 0;)
        await burst(Math.min(missing, 500), { size: "1Mi" });
      // A new one each time, since a VM's recent tasks also slow it down, and those are not what is measured.
      const machine = rig.sim.addVm && (await addMachine(rig));
      await drained(stowage);
      const env = { PROVISIONER_NAME: FLOOR, KUBECONFIG: cluster.info.kubeconfig };
      const floor = rig.spawn(env, { command: [process.execPath, join(import.meta.dirname, "floor.js")] });
      await floor.working();
      await drained(floor);
      samples.push(await sample(bench, machine));
      await floor.kill();
    }
    const slowdown = (step) => {
      const [ours, floor] = ["stowage", "floor"].map((subject) => samples.map((one) => median(one[subject][step])));
      const [from, to] = [0, 1].map((size) => [round(ours[size]), round(floor[size])]);
      return {
        measure: `10× the volumes on ${backend}: one ${step}, against the floor`,
        value: ours[1] / ours[0] / (floor[1] / floor[0]),
        unit: "×",
        target: 1.3,
        detail: `${from[0]} to ${to[0]} ms; floor ${from[1]} to ${to[1]} ms`,
      };
    };
    const audits = samples.map(({ auditMs }) => [auditMs / 1000]).toReversed();
    return [
      ...(rig.sim.addVm ? ["claim", "attach"] : ["claim"]).map(slowdown),
      ratio(`10× the volumes on ${backend}: audit`, 10, audits, "s", "at 500,"),
    ];
  });
}

export const SCALE = Object.fromEntries(
  ["heketi-block", "ovirt", "vsphere"].map((backend) => [`scale-${backend}`, () => scaleOn(backend)]),
);
