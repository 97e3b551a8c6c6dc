// What only a second cluster, a halted controller manager or a restore of etcd can show.
import { describe, onTestFinished, test } from "vitest";
import { destroyed, follow, lose, restore, save } from "../support/backups.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { checkInvariants } from "../support/invariants.ts";
import { oldVolume } from "../support/old-volumes.ts";
import { deploy, volumeIdOf } from "../support/rig.ts";
import { report } from "../support/tools.ts";

async function stage(options) {
  const controlPlane = await startControlPlane();
  const rig = await deploy(controlPlane.info, options);
  onTestFinished(() => rig.close().then(controlPlane.stop));
  return Object.assign(rig, { controlPlane });
}

test("a second cluster destroys none of the first one's volumes until an operator accepts them", async ({ expect }) => {
  const home = await stage();
  const { name, namespace, tenant, sim, className } = home;
  const made = [await home.provision(), await home.provision(), await home.provision()];
  made.push(await oldVolume(home, "glusterblock", { by: name }));
  const saved = [];
  for (const { pv, claim } of made) {
    await home.when(pv, ({ metadata }) => metadata.annotations["stowage.internal/bound-uid"]);
    saved.push({ pv: await save(home, pv), claim: await save(home, claim) });
  }
  // Format 1 noted no tag on a PV, so there only the volume's own mark tells.
  delete saved[1].pv.metadata.annotations["stowage.internal/owner-tag"];
  await home.stowage.stop();
  const rig = await stage({ name, namespace, tenant, sim, storageClass: { name: className } });
  const restoreAndBind = async ({ pv, claim }) => {
    const restored = { claim: await restore(rig, claim), pv: await restore(rig, pv) };
    await follow(rig, await rig.event(restored.claim, "VolumeFailedDelete", /kubectl patch/));
    await rig.bound(restored.claim);
    await rig.when(restored.pv, ({ metadata }) => metadata.annotations["stowage.internal/bound-uid"] === metadata.uid);
    return restored;
  };

  const applied = await restore(rig, saved[0].pv);
  await rig.event(applied, "VolumeFailedDelete", /made in another cluster/);
  for (const backup of [saved[1], saved[3]]) {
    const drill = await restoreAndBind(backup);
    await rig.delete(drill.claim);
    await rig.event(drill.pv, "VolumeFailedDelete", /made in another cluster/);
    await rig.delete(drill.pv);
    await rig.gone(drill.pv);
  }
  expect(destroyed(sim)).toEqual([]);

  // After a real disaster, the tag is accepted. That must not cost the volume whose claim is not back yet.
  const recovered = await restoreAndBind(saved[2]);
  const [{ fix }] = (await report(rig, ["audit"])).withCode("not-accepted");
  await follow(rig, { message: fix }, "stowage");
  await rig.event(applied, "VolumeFailedDelete", /is a copy that no claim has bound/);
  await rig.delete(recovered.claim);
  await rig.gone(recovered.pv);
  expect(destroyed(sim)).toEqual([volumeIdOf(recovered.pv)]);
});

test("a restored claim gets no volume between the binding of its PV and its own", async ({ expect }) => {
  const rig = await stage();
  const made = await rig.provision();
  const { metadata, spec } = await save(rig, made.pv);
  await lose(rig, made);
  await rig.stowage.stop();
  await rig.controlPlane.stopControllerManager();

  // The PV controller marks the PV as Bound first, and only then writes its name on the claim.
  const assigned = { metadata: { annotations: { "volume.beta.kubernetes.io/storage-provisioner": rig.name } } };
  const claim = await rig.claim({ name: made.claim.metadata.name, ...assigned });
  const pv = await rig.api.create({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name: metadata.name, annotations: metadata.annotations },
    spec: { ...spec, claimRef: { ...spec.claimRef, uid: claim.metadata.uid } },
  });
  await rig.patch(pv, { status: { phase: "Bound" } }, "/status");
  await rig.start();
  await rig.event(await rig.claim(assigned), "ProvisioningSucceeded");
  expect(rig.sim.volumes()).toHaveLength(2);

  await rig.controlPlane.restartControllerManager();
  expect(volumeIdOf(await rig.bound(claim))).toBe(volumeIdOf(made.pv));
  await checkInvariants(rig);
});

test("a claim is offered a restored PV that shows as Bound to a deleted claim of its name", async ({ expect }) => {
  const rig = await stage();
  const made = await rig.provision();
  const saved = await save(rig, made.pv);
  await lose(rig, made);
  await rig.controlPlane.stopControllerManager();
  await rig.stowage.stop();

  await rig.patch(await restore(rig, saved), { status: { phase: "Bound" } }, "/status");
  const annotations = { "volume.beta.kubernetes.io/storage-provisioner": rig.name };
  const claim = await rig.claim({ name: made.claim.metadata.name, metadata: { annotations } });
  await rig.start();
  const event = await rig.event(claim, "ProvisioningFailed", /has been restored for an earlier claim/);

  await rig.controlPlane.restartControllerManager();
  await follow(rig, event);
  expect(volumeIdOf(await rig.bound(claim))).toBe(volumeIdOf(made.pv));
  await checkInvariants(rig);
});

describe.each([
  ["a new process", true],
  ["the process that was running", false],
])("after a restore of etcd, %s", (_, isStopped) => {
  test("gives a claim the volume that it had, and audit never offers to remove that", async ({ expect }) => {
    const rig = await stage({
      storageClass: { volumeBindingMode: "WaitForFirstConsumer" },
      env: { LEASE_SECONDS: "600" },
    });
    await rig.api.create({ apiVersion: "v1", kind: "Node", metadata: { name: "node" } });
    const claim = await rig.claim();
    const schedule = () =>
      rig.patch(claim, { metadata: { annotations: { "volume.kubernetes.io/selected-node": "node" } } });
    await rig.stowage.working();
    const restoreEtcd = rig.controlPlane.backUp();
    await schedule();
    const id = volumeIdOf(await rig.bound(claim));
    if (isStopped) await rig.stowage.kill();
    await restoreEtcd();

    const { problems } = await report(rig, ["audit"]);
    expect(problems).toMatchObject([{ subject: id, code: "unbound-claim", facts: { removable: false } }]);
    expect((await report(rig, ["audit", "--remove", id])).problems).toHaveLength(1);
    if (isStopped) await rig.start();
    await schedule();
    expect(volumeIdOf(await rig.bound(claim))).toBe(id);
    await checkInvariants(rig);
  });
});
