import { inject } from "vitest";
import { startHeketi } from "../support/heketi/simulator.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { until } from "../support/wait.ts";

const DELETE = { method: "DELETE", path: "/blockvolumes/:id" };
const deletesOf = (sim) => sim.requests.filter(({ method }) => method === "DELETE");
const setPolicy = (rig, pv, policy) => rig.patch(pv, { spec: { persistentVolumeReclaimPolicy: policy } });

/** Replaces the sole entry with some text, or merges fields into it. Returns the text that was there. */
async function editAllowlist(rig, change) {
  const [allowlist] = await rig.api.list("ConfigMap", rig.namespace, "labelSelector=stowage.internal/name-hash");
  const [[key, text]] = Object.entries(allowlist.data);
  const entry = typeof change === "string" ? change : JSON.stringify({ ...JSON.parse(text), ...change });
  await rig.patch({ kind: "ConfigMap", ...allowlist }, { data: { [key]: entry } });
  return text;
}

for (const [initial, final] of [
  ["Delete", "Delete"],
  ["Retain", "Retain"],
  ["Delete", "Retain"],
  ["Retain", "Delete"],
]) {
  scenario(
    `a PV deleted before its claim, with policy ${initial} and at the last moment ${final}`,
    async ({ stage, expect }) => {
      const rig = await stage({ storageClass: { reclaimPolicy: initial } });
      const { claim, pv } = await rig.provision();
      await rig.delete(pv);
      await setPolicy(rig, pv, final);
      await rig.delete(claim);
      await rig.gone(pv);

      expect(rig.sim.volumes()).toHaveLength(final === "Retain" ? 1 : 0);
      if (final === "Retain") rig.expected.retained.push(volumeIdOf(pv));
    },
  );
}

scenario("Retain touches nothing, and blocks nothing even with the back end down", async ({ stage, expect }) => {
  const rig = await stage({ storageClass: { reclaimPolicy: "Retain" } });
  const { claim, pv } = await rig.provision();
  await rig.sim.stop();
  await rig.delete(claim);
  await rig.when(pv, ({ status }) => status.phase === "Released");
  await rig.delete(pv);
  await rig.gone(pv);

  rig.expected.retained.push(volumeIdOf(pv));
  expect(await rig.api.get("Secret", `${rig.namespace}/${pv.spec.iscsi.secretRef.name}`)).toBeDefined();
});

scenario("a policy changed while the delete is checking the name saves the volume", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  let proceed;
  const check = rig.sim.inject({
    method: "GET",
    path: "/blockvolumes/:id",
    arriveAfter: new Promise((resolve) => (proceed = resolve)),
  });
  await rig.delete(claim);
  await until("the check", () => check.hits);
  await setPolicy(rig, pv, "Retain");
  proceed();
  await until(
    "the queue to empty",
    async () => (await rig.stowage.metric('stowage_queue_depth{queue="volumes"}')) === 0,
  );
  expect(deletesOf(rig.sim)).toEqual([]);
});

scenario("deletion outlives the class and the process that made the volume", async ({ stage }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  await rig.stowage.stop();
  await rig.api.delete("StorageClass", rig.className);
  await rig.delete(claim);
  await rig.start({ POD_NAME: "another-pod" });
  await rig.gone(pv);
});

scenario("the Secret's type is checked on delete too", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  await rig.putSecret({ type: "Opaque" });
  await rig.event(await rig.claim({ name: "probe" }), "ProvisioningFailed", /Opaque/);
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", /has type "Opaque"/);
  await until("the gauge", async () => (await rig.stowage.metric("stowage_stuck_deletes")) === 1);
  expect(deletesOf(rig.sim)).toEqual([]);
  await rig.putSecret();
  await rig.gone(pv);
});

scenario("a volume removed behind our back is gone only by its own Heketi's word", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  rig.sim.removeBehindBack(volumeIdOf(pv));
  const page = rig.sim.inject({ ...DELETE, status: 404, html: "<html>Not Found</html>", count: Infinity });
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", /404/);
  expect((await rig.reread(pv)).metadata.finalizers).toContain("stowage.internal/volume");
  page.clear();
  await rig.gone(pv);
});

scenario(
  "an administrator can point the allowlist elsewhere, revoke an endpoint, and put it right",
  async ({ stage, expect }) => {
    const rig = await stage();
    const empty = await startHeketi({ key: rig.sim.key });
    const { claim, pv } = await rig.provision();
    const original = await editAllowlist(rig, { revoked: true });
    const probe = await rig.claim();
    await rig.event(probe, "ProvisioningFailed", /is revoked/);
    await rig.delete(probe);
    await rig.delete(claim);
    await rig.event(pv, "VolumeFailedDelete", /is revoked in ConfigMap/);

    await editAllowlist(rig, { revoked: false, url: `${empty.url}/` });
    await rig.event(pv, "VolumeFailedDelete", new RegExp(rig.sim.clusterId));
    await editAllowlist(rig, "{ not JSON");
    await rig.event(pv, "VolumeFailedDelete", /cannot be read/);
    expect(deletesOf(rig.sim)).toEqual([]);

    await editAllowlist(rig, original);
    await rig.gone(pv);
    await empty.stop();
  },
);

scenario("a PV whose recorded endpoint or id was edited deletes nothing", async ({ stage, expect }) => {
  const rig = await stage();
  const elsewhere = await startHeketi({ auth: false });
  const victim = rig.sim.plant({ name: "someone-elses" });
  const { claim, pv } = await rig.provision();
  const annotate = (annotations) => rig.patch(pv, { metadata: { annotations } });

  await annotate({ "stowage.internal/endpoint": elsewhere.url });
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", /is not recorded/);
  await annotate({ ...pv.metadata.annotations, "stowage.internal/volume-id": victim.id });
  await rig.event(pv, "VolumeFailedDelete", /someone-elses/);
  await annotate({ ...pv.metadata.annotations, "stowage.internal/format": "2" });
  await rig.event(pv, "VolumeFailedDelete", /format 2, from a later release/);
  expect([...deletesOf(rig.sim), ...elsewhere.requests]).toEqual([]);

  await annotate(pv.metadata.annotations);
  await rig.gone(pv);
  await elsewhere.stop();
});

for (const [kind, annotationsOf] of [
  ["a copy that records its id", (pv) => ({ "gluster.org/volume-id": volumeIdOf(pv) })],
  ["a hand-written PV with its target", () => ({})],
]) {
  scenario(`a volume is not deleted while ${kind} refers to it`, async ({ stage, expect }) => {
    const rig = await stage();
    const { claim, pv } = await rig.provision();
    const { capacity, accessModes, iscsi } = pv.spec;
    const metadata = { name: unique("twin"), annotations: annotationsOf(pv) };
    const twin = await rig.api.create({
      apiVersion: "v1",
      kind: "PersistentVolume",
      metadata,
      spec: { capacity, accessModes, iscsi, storageClassName: "none" },
    });
    await rig.delete(claim);
    await rig.event(pv, "VolumeFailedDelete", new RegExp(`PV ${metadata.name} refers to the same volume`));
    expect(deletesOf(rig.sim)).toEqual([]);

    await rig.delete(twin);
    await rig.gone(pv);
    expect(rig.sim.volumes()).toEqual([]);
  });
}

scenario("a pile of failing deletes holds up no claim, and each finishes later", async ({ stage, expect }) => {
  const rig = await stage();
  const made = await Promise.all(Array.from({ length: 12 }, () => rig.provision()));
  const failing = rig.sim.inject({ ...DELETE, jobError: "scripted node failure", count: Infinity });
  await Promise.all(made.map(({ claim }) => rig.delete(claim)));
  for (const { pv } of made) await rig.event(pv, "VolumeFailedDelete", /scripted node failure/);
  await rig.provision();
  failing.clear();
  for (const { pv } of made) await rig.gone(pv);
  expect(rig.sim.volumes()).toHaveLength(1);
});

scenario("oVirt: no DELETE is sent for a disk that a VM holds, even one that is down", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { claim, pv } = await rig.provision();
  const vm = rig.sim.addVm({ name: "backup-vm", status: "down" });
  await rig.sim.attachBehindBack(volumeIdOf(pv), vm.id);
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", /backup-vm/);
  expect(deletesOf(rig.sim)).toEqual([]);
  await rig.sim.detachBehindBack(volumeIdOf(pv), vm.id);
  await rig.gone(pv);
});

scenario(
  "an unwanted volume goes even if its PV shows as Released before its claim shows as gone",
  async ({ stage, expect }) => {
    const rig = await deployProxied(inject("cluster"), {}, stage);
    rig.sim.holdJobs();
    const claim = await rig.claim();
    await until("the create", () => rig.sim.operations().length > 0);
    await rig.stowage.kill();
    await rig.delete(claim);
    await rig.when(claim, ({ metadata }) => metadata.finalizers.length === 1);
    await rig.start();
    await rig.event(claim, "Provisioning", /^(?!Creating)/);

    rig.kube.silenceWatches(/persistentvolumeclaims/);
    rig.sim.releaseJobs();
    await rig.gone(claim);
    const pv = { kind: "PersistentVolume", metadata: { name: `pvc-${claim.metadata.uid}` } };
    await until("the PV's release", async () => ["Released", undefined].includes((await rig.reread(pv))?.status.phase));
    rig.kube.cutWatches(/persistentvolumeclaims/);
    await rig.gone(pv);
    expect(rig.sim.volumes()).toEqual([]);
  },
);
