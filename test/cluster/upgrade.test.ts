// The released builds hand their work to this one.
import { beforeAll, describe } from "vitest";
import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { destroyed, lose, restore, save } from "../support/backups.ts";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { FORMAT_1, releasedCommand, SECOND_RELEASE } from "../support/released.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";
import { upgradeFrom } from "../support/upgrade-suite.ts";
import { until } from "../support/wait.ts";

const FIRST_BACK_ENDS = ["heketi-block", "heketi-file", "ovirt"];

let OLD;
beforeAll(() => {
  OLD = { command: releasedCommand(FORMAT_1) };
  releasedCommand(SECOND_RELEASE);
});
const cluster = useOwnControlPlane(startSnapshotController);

for (const [name, release, backends] of [
  ["first", FORMAT_1, FIRST_BACK_ENDS],
  ["second", SECOND_RELEASE, LIGHT_BACK_ENDS],
]) {
  for (const backend of backends) {
    const title = `${backend}: a rolling upgrade takes over all that the ${name} release made or had begun`;
    scenario(title, (context) => upgradeFrom(release, cluster(), backend, context), { timeout: 400_000 });
  }
}

const raise = (rig, claim) => rig.patch(claim, { spec: { resources: { requests: { storage: "3Gi" } } } });
const hasIntent = ({ metadata }) => metadata.finalizers.some((one) => one.includes("intent"));

describe.concurrent.each(FIRST_BACK_ENDS)("%s, from the first release", (backend) => {
  scenario(
    "PVs, attachments, and a create and an expansion that were cut off, all pass over",
    async ({ stage, expect }) => {
      const rig = await stage({ backend, start: false });
      await rig.start({}, OLD);
      const [kept, growing, released] = await Promise.all([rig.provision(), rig.provision(), rig.provision()]);
      const machine = backend === "ovirt" && (await addMachine(rig));
      const attachment =
        machine &&
        (await rig.when(await requestAttachment(rig, kept.pv, machine.node), ({ status }) => status.attached));
      rig.sim.holdJobs();
      const changes = () => rig.sim.requests.filter(({ method }) => ["POST", "PUT"].includes(method)).length;
      const before = changes();
      const [waiting, abandoned] = [await rig.claim(), await rig.claim()];
      await raise(rig, growing.claim);
      await until("the three requests", () => changes() === before + 3);
      await rig.stowage.kill();
      for (const claim of [waiting, abandoned]) expect(hasIntent(await rig.reread(claim))).toBe(true);
      for (const claim of [abandoned, released.claim]) await rig.delete(claim);
      await rig.when(released.pv, ({ status }) => status.phase === "Released");
      rig.sim.releaseJobs();

      await rig.start();
      await rig.bound(waiting);
      await rig.when(growing.pv, ({ spec }) => spec.capacity.storage === "3Gi");
      await Promise.all([abandoned, released.pv].map((object) => rig.gone(object)));
      if (attachment) await rig.delete(attachment);
      await rig.delete(kept.claim);
      await rig.gone(kept.pv);
      expect(rig.sim.history.filter(({ event }) => event === "created")).toHaveLength(5);
      rig.expected.growths = 1;
    },
  );

  scenario(
    "a rolling upgrade, and its rollback, lose nothing while claims are being made",
    async ({ stage, expect }) => {
      const rig = await stage({ backend, start: false, simulator: { jobMs: 150, lockMs: 150 } });
      let leader = await rig.start({ POD_NAME: "old" }, OLD);
      await leader.working();
      const claims = [];
      for (const [POD_NAME, build] of [
        ["new", undefined],
        ["rolled-back", OLD],
        ["new-again", undefined],
      ]) {
        const successor = await rig.start({ POD_NAME }, build);
        const batch = await Promise.all(Array.from({ length: 10 }, () => rig.claim()));
        await rig.when(batch[0], (claim) => hasIntent(claim) || claim.status.phase === "Bound");
        await Promise.all(claims.splice(0, 5).map((claim) => rig.delete(claim)));
        claims.push(...batch);
        expect(await leader.stop()).toBe(0);
        await (leader = successor).working();
      }
      const pvs = await Promise.all(claims.map((claim) => rig.bound(claim)));
      expect(new Set(pvs.map(volumeIdOf)).size).toBe(20);
    },
  );
});

scenario("a PV that was saved under the old build is known for a copy under this one", async ({ stage, expect }) => {
  const rig = await stage({ start: false });
  await rig.start({}, OLD);
  const made = await rig.provision();
  const saved = await save(rig, made.pv);
  await lose(rig, made);
  await rig.stowage.stop();

  await rig.start();
  await rig.event(await restore(rig, saved), "VolumeFailedDelete", /is a copy/);
  expect(destroyed(rig.sim)).toEqual([]);
  rig.expected.retained.push(volumeIdOf(made.pv));
});
