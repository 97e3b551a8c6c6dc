// A volume is what and where its request says, or it gets no PV.
import { randomUUID } from "node:crypto";
import { plant, runImport } from "../support/existing-volumes.ts";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { fromClaim } from "../support/snapshots.ts";
import { until } from "../support/wait.ts";

const allowing = (key, value) => ({ allowedTopologies: [{ matchLabelExpressions: [{ key, values: [value] }] }] });

scenario("a class whose nodes cannot reach its domain makes and imports nothing", async ({ stage, expect }) => {
  const rack = unique("rack");
  const rig = await stage({ backend: "ovirt", storageClass: allowing("rack", rack) });
  const addNode = async (vm) => rig.patch((await addMachine(rig, vm)).node, { metadata: { labels: { rack } } });
  await addNode(rig.sim.addVm({ dataCenterId: randomUUID() }));
  const { id } = await plant(rig, "theirs");
  const claim = await rig.claim();
  const conflict = new RegExp(`only on nodes with .*data-center.* allows only nodes with rack=${rack}`);
  await rig.event(claim, "ProvisioningFailed", conflict);
  expect((await runImport(rig, id, "imported", "--apply")).problems[0].detail).toMatch(conflict);
  expect(rig.sim.volumes()).toHaveLength(1);

  await addNode(rig.sim.addVm());
  await rig.bound(claim);
});

scenario("a disk that turns out wrong is removed, or kept unbound if a crash came between", async (context) => {
  const { stage, expect } = context;
  const rig = await stage({ backend: "ovirt" });
  rig.sim.hooks = { created: (disk) => void (disk.domainId = rig.sim.domains[1].id) };
  const first = await rig.claim();
  await rig.event(first, "ProvisioningFailed", /on storage domain iscsi, and not on nfs. That new volume has been rem/);
  expect(rig.sim.volumes()).toEqual([]);
  await rig.delete(first);
  await rig.gone(first);

  rig.sim.holdJobs();
  const second = await rig.claim();
  await until("the create", () => rig.sim.volumes().length === 1);
  await rig.stowage.kill();
  rig.sim.releaseJobs();
  await rig.start();
  await rig.event(second, "ProvisioningFailed", /and not on nfs.*The volume is kept/);
  expect((await rig.reread(second)).status.phase).toBe("Pending");
  await rig.delete(second);
  await until("the disk to go", () => rig.sim.volumes().length === 0);
  await rig.gone(second);
});

scenario("a ReadOnlyMany clone of a file system is attached to two nodes", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { pv } = await rig.provision({ accessModes: ["ReadOnlyMany"], ...fromClaim((await rig.provision()).claim) });
  const journals = [];
  for (const { node } of [await addMachine(rig), await addMachine(rig)]) {
    const { status } = await rig.when(await requestAttachment(rig, pv, node), (one) => one.status.attached);
    journals.push(status.attachmentMetadata["stowage.internal/journal"]);
  }
  expect(journals).toEqual(["replay", "wait"]);
  expect(rig.sim.volumes().find(({ id }) => id === volumeIdOf(pv)).holders).toHaveLength(2);
});
