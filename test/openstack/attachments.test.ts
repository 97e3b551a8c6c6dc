// Volumes that follow their pods, or must not, with the real control plane and the built controller.
import { addMachine, inUse, readiness, requestAttachment, setNodeStatus } from "../support/machines.ts";
import { PATIENCE } from "../support/openstack/servers.ts";
import { grantRole } from "../support/openstack/session.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { forceDelete, report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

/** A bound claim and two nodes. */
async function stageVolume(stage, { claim: spec, parameters, firstHost } = {}) {
  const rig = await stage({ backend: "cinder", storageClass: { parameters } });
  const machineOn = async (host) => addMachine(rig, await rig.sim.addVm({ host }));
  const [{ claim, pv }, first, second] = await Promise.all([rig.provision(spec), machineOn(firstHost), machineOn()]);
  const id = volumeIdOf(pv);
  const attached = (attachment) => rig.when(attachment, ({ status }) => status.attached, PATIENCE);
  return {
    rig,
    claim,
    pv,
    id,
    first,
    second,
    attached,
    attachTo: async ({ node }) => attached(await requestAttachment(rig, pv, node)),
    holders: async () => (await rig.sim.volume(id)).attachments.map(({ server_id: server }) => server),
    warned: (reason, pattern) => rig.event(claim, reason, pattern, PATIENCE),
    detaches: () => rig.sim.history.filter(({ event }) => event === "detached"),
    async attachBehindBack(vm) {
      await rig.sim.requestAttach(id, vm.id);
      await rig.sim.volumeIs(id, "in-use");
    },
  };
}

scenario("a volume stays on a silent node while its server runs, and moves once that is shut down", async (context) => {
  const { rig, pv, first, second, attached, attachTo, holders, warned, detaches } = await stageVolume(context.stage);
  const old = await attachTo(first);
  await setNodeStatus(rig, first.node, { ...readiness("Unknown"), ...inUse(pv) });
  await rig.delete(old);
  const wanted = await requestAttachment(rig, pv, second.node);
  await warned("DetachFailed", /not Ready, so it may still be writing/);
  context.expect(detaches()).toEqual([]);

  await rig.sim.command(first.vm.id, "os-stop", "SHUTOFF");
  await Promise.all([rig.gone(old, PATIENCE), attached(wanted)]);
  context.expect(await holders()).toEqual([second.vm.id]);
});

scenario("a volume leaves a server that is shut down, though its Node and its PV are gone", async (context) => {
  const { rig, claim, pv, id, first, attachTo } = await stageVolume(context.stage);
  const attachment = await attachTo(first);
  await rig.sim.command(first.vm.id, "os-stop", "SHUTOFF");
  await rig.stowage.kill();
  await Promise.all([rig.delete(first.node), forceDelete(rig, pv), rig.delete(attachment)]);
  await forceDelete(rig, claim);
  rig.expected.retained.push(id);

  await rig.start();
  await rig.gone(attachment, PATIENCE);
  context.expect((await rig.sim.volume(id)).status).toBe("available");
});

scenario("a volume that Kubernetes does not know to be on a node is freed once it is unused there", async (context) => {
  const staged = await stageVolume(context.stage);
  const { rig, pv, first, second, attached, attachBehindBack, holders, warned, detaches } = staged;
  await Promise.all([attachBehindBack(first.vm), setNodeStatus(rig, first.node, inUse(pv))]);
  const wanted = await requestAttachment(rig, pv, second.node);
  await warned("AttachFailed", new RegExp(`node ${first.node.metadata.name} is still using it`));
  await setNodeStatus(rig, first.node, { ...readiness("False"), volumesInUse: null });
  await warned("AttachFailed", /not Ready, so it may still be writing/);
  context.expect(detaches()).toEqual([]);

  await setNodeStatus(rig, first.node, readiness("True"));
  await attached(wanted);
  context.expect(await holders()).toEqual([second.vm.id]);
});

scenario("a volume is never taken from a server outside the cluster, even one that is off", async (context) => {
  const { rig, claim, pv, id, first, attachBehindBack, warned, detaches } = await stageVolume(context.stage);
  const outsider = await rig.sim.addVm({ name: "backup-host" });
  await attachBehindBack(outsider);
  await rig.sim.command(outsider.id, "os-stop", "SHUTOFF");
  const wanted = await requestAttachment(rig, pv, first.node);
  const named = new RegExp(`backup-host \\(${outsider.id}\\), which is not a node of this cluster`);
  await warned("AttachFailed", named);
  context.expect((await report(rig, ["audit"])).withCode("stray-attachment")).toHaveLength(1);

  await Promise.all([rig.delete(wanted), rig.delete(claim)]);
  await rig.event(pv, "VolumeFailedDelete", named, PATIENCE);
  context.expect(detaches()).toEqual([]);
  await rig.sim.requestDetach(id, outsider.id);
  await rig.gone(pv, PATIENCE);
});

scenario("an attach or a detach that Nova silently undoes gives the claim Nova's reason", async (context) => {
  const { rig, pv, first, attached, holders, warned } = await stageVolume(context.stage);
  const repairAttach = rig.sim.fault("attach", "fail");
  const attachment = await requestAttachment(rig, pv, first.node);
  await warned("AttachFailed", /Nova failed to attach .*: compute_attach_volume ended in Error/);
  context.expect((await rig.reread(attachment)).status.attached).toBe(false);
  repairAttach();
  await attached(attachment);

  // With this role, Nova shows more.
  await grantRole(rig.sim.admin, rig.sim, "manager");
  await rig.stowage.stop();
  await rig.start();
  const repairDetach = rig.sim.fault("detach", "fail");
  await rig.delete(attachment);
  await warned("DetachFailed", /Nova failed to detach .*: compute_detach_volume ended in RuntimeError/);
  repairDetach();
  await rig.gone(attachment, PATIENCE);
  context.expect(await holders()).toEqual([]);
});

scenario("nothing is forced while a compute host is frozen, and the volume moves when it wakes", async (context) => {
  const staged = await stageVolume(context.stage, { firstHost: "spare2" });
  const { rig, pv, id, first, second, attached, attachTo, holders, warned, detaches } = staged;
  const old = await attachTo(first);
  const thaw = rig.sim.freeze("spare2");
  await rig.delete(old);
  const wanted = await requestAttachment(rig, pv, second.node);
  await warned("DetachFailed", /has been detaching .* forces nothing.*openstack compute service list/);
  // Nova takes the order, and cannot carry it out.
  await rig.sim.member.compute("POST", `/servers/${first.vm.id}/action`, { "os-stop": null });
  await rig.stowage.kill();
  await rig.start();
  await warned("DetachFailed", /ACTIVE \(powering-off\)/);
  context.expect([(await rig.sim.volume(id)).status, await holders()]).toEqual(["detaching", [first.vm.id]]);
  context.expect((await rig.reread(wanted)).status.attached).toBe(false);

  thaw();
  await Promise.all([rig.gone(old, PATIENCE), attached(wanted)]);
  context.expect([await holders(), detaches().length]).toEqual([[second.vm.id], 1]);
});

scenario("a raw volume of a multiattach type is on two nodes at once, and grows there", async (context) => {
  const { rig, claim, id, first, second, attachTo, holders } = await stageVolume(context.stage, {
    parameters: { type: "multiattach" },
    claim: { accessModes: ["ReadWriteMany"], volumeMode: "Block" },
  });
  const [attachment] = await Promise.all([attachTo(first), attachTo(second)]);
  context.expect((await holders()).toSorted()).toEqual([first.vm.id, second.vm.id].toSorted());
  await rig.patch(claim, { spec: { resources: { requests: { storage: "2Gi" } } } });
  await until("the new size", async () => (await rig.sim.volume(id)).size === 2, PATIENCE);
  await rig.delete(attachment);
  await rig.gone(attachment, PATIENCE);
  context.expect(await holders()).toEqual([second.vm.id]);

  const shared = await rig.claim({ accessModes: ["ReadWriteMany"] });
  await rig.event(shared, "ProvisioningFailed", /with volumeMode Block/);
  rig.expected.pending.push(shared);
});
