import { describe } from "vitest";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { OLD_BACK_ENDS, oldVolume } from "../support/old-volumes.ts";
import { keyOf, unique } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { asController, podUsing, report } from "../support/tools.ts";

const PROVISIONED_BY = "pv.kubernetes.io/provisioned-by";
const lacksGlusterfs = (rig) => Number(rig.cluster.version.split(".")[1]) >= 26;
const policyOf = (pv) => pv.spec.persistentVolumeReclaimPolicy;
const gist = ({ metadata: { annotations, labels }, spec: { claimRef, ...spec } }) => ({
  annotations,
  labels,
  spec,
  claim: claimRef.uid,
});

describe.each(Object.entries(OLD_BACK_ENDS))("%s", (origin, backend) => {
  scenario("is planned, replaced, rolled back, replaced again and then served", async ({ stage, expect }) => {
    const rig = await stage({ backend, start: false });
    const { claim, pv, name, volume } = await oldVolume(rig, origin);

    const plan = await report(rig, ["migrate", keyOf(claim)]);
    const code = origin === "glusterfs" && lacksGlusterfs(rig) ? "will-not-mount" : "replace";
    expect(plan.problems).toMatchObject([{ code, fix: `stowage migrate --apply ${name}`, facts: { origin } }]);
    expect(await rig.reread(pv)).toEqual(pv);
    expect(await rig.api.list("ConfigMap", rig.namespace)).toEqual([]);

    expect((await report(rig, ["migrate", "--apply", name])).entries).toMatchObject([{ code: "migrated" }]);
    const replaced = await rig.reread(pv);
    expect(replaced.metadata.labels).toEqual({ team: "blue" });
    expect(replaced.metadata.annotations).toMatchObject({ ...pv.metadata.annotations, [PROVISIONED_BY]: rig.name });
    const csi = { driver: rig.name.replace("/", "."), volumeHandle: volume.id };
    const { glusterfs, flexVolume: _, ...kept } = gist(pv).spec;
    const source = glusterfs ? { ...csi, volumeAttributes: { volume: volume.name } } : { ...csi, fsType: "xfs" };
    expect(replaced.spec).toMatchObject({ ...kept, ...(!kept.iscsi && { csi: source }) });
    expect(await rig.reread(claim)).toMatchObject({
      metadata: { uid: claim.metadata.uid },
      status: { phase: "Bound" },
    });
    const [journal] = await rig.api.list("ConfigMap", rig.namespace);
    expect(gist(JSON.parse(journal.data["old-pv.json"]))).toEqual(gist(pv));
    expect(JSON.parse(journal.data["claim.json"]).metadata.uid).toBe(claim.metadata.uid);

    expect((await report(rig, ["migrate", "--rollback"])).entries).toMatchObject([{ code: "rolled-back" }]);
    expect(gist(await rig.reread(pv))).toEqual(gist(pv));
    expect((await rig.reread(claim)).status.phase).toBe("Bound");

    await rig.start();
    await report(rig, ["migrate", "--apply", name]);
    if (!kept.iscsi && backend === "ovirt") {
      const attachment = await requestAttachment(rig, await rig.reread(pv), (await addMachine(rig)).node);
      await rig.when(attachment, ({ status }) => status.attached);
      await rig.delete(attachment);
    }
    expect(rig.sim.volumes()).toEqual([volume]);
    await rig.delete(claim);
    await rig.gone(pv);
    expect(rig.sim.volumes()).toEqual([]);
    rig.expected.doomed.push(volume.id);
    expect((await report(rig, ["migrate", "--rollback"])).entries).toMatchObject([{ code: "none" }]);
  });
});

scenario("the plan tells PVs and classes that work from those that do not", async ({ stage, expect }) => {
  const [rig, peer] = await Promise.all([stage({ start: false }), stage()]);
  const className = unique("old");
  await rig.putClass({
    name: className,
    backend: "heketi-file",
    provisioner: "kubernetes.io/glusterfs",
    parameters: { backend: undefined },
  });
  const ours = await oldVolume(rig, "glusterblock", { by: rig.name });
  const theirs = await oldVolume(rig, "glusterblock", { by: peer.name, policy: "Retain" });
  const file = await oldVolume(rig, "glusterfs", { className });

  const plan = await report(rig, ["migrate", ours.name, theirs.name, file.name]);
  expect(plan.about(ours.name)).toMatchObject({ code: "works", status: "ok" });
  expect(plan.about(theirs.name)).toMatchObject({ code: "other-deployment", status: "note" });
  expect(plan.about(file.name).detail).toMatch(/cannot be replaced yet: none of Stowage's StorageClasses has named/);
  expect(plan.about(rig.className).code).toBe("class-works");
  expect(plan.about(className).fix).toContain(`provisioner ${rig.name} and the parameter "backend: heketi-file"`);

  await rig.putClass({ name: className, backend: "heketi-file" });
  const applied = await report(rig, ["migrate", "--apply", ours.name, theirs.name, file.name]);
  expect([ours, theirs, file].map(({ name }) => applied.about(name).code)).toEqual([
    "unchanged",
    "unchanged",
    "migrated",
  ]);
  expect(await rig.reread(ours.pv)).toEqual(ours.pv);
  await rig.start();
  await rig.delete(theirs.claim);
  await rig.delete(theirs.pv);
});

scenario("a PV that is in use, doomed, held or not what it claims is left as it is", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt", start: false });
  const make = (changes) => oldVolume(rig, "ovirt-csi", changes);
  const [used, attached, doomed, held, renamed, free] = await Promise.all(
    [{}, {}, {}, { finalizers: ["example.org/backup"] }, {}, {}].map(make),
  );
  const pod = await podUsing(rig, used.claim);
  await requestAttachment(rig, attached.pv, { metadata: { name: unique("node") } });
  await rig.delete(doomed.claim);
  await rig.when(doomed.pv, ({ status }) => status.phase === "Released");
  renamed.volume.name = "another-disk";

  const refused = [used, attached, doomed, held, renamed];
  const result = await report(rig, ["migrate", "--apply", ...refused.map(({ name }) => name), free.name]);
  expect(refused.map(({ name }) => result.about(name).detail)).toEqual(
    [
      pod.metadata.name,
      "still attached",
      "Released with policy Delete",
      "example.org/backup",
      "named another-disk",
    ].map((words) => expect.stringContaining(words)),
  );
  for (const { pv } of refused) expect(gist(await rig.reread(pv))).toEqual(gist(pv));
  expect(result.about(free.name).code).toBe("migrated");
  expect(await rig.api.list("ConfigMap", rig.namespace)).toHaveLength(1);

  await podUsing(rig, free.claim);
  expect((await report(rig, ["migrate", "--rollback"])).problems[0].detail).toMatch(/is used by pod/);

  await rig.patch(pod, { status: { phase: "Succeeded" } }, "/status");
  const [planned] = (await report(rig, ["migrate", used.name], asController(rig))).problems;
  expect(planned.detail).toMatch(/could not be checked: missing permission to list pods/);
  const inPod = await report(rig, ["migrate", "--apply", used.name], asController(rig));
  expect(inPod.problems).toMatchObject([
    { detail: expect.stringMatching(/missing permission/), fix: expect.stringMatching(/administrator/) },
  ]);

  expect((await rig.shell(result.about(doomed.name).fix.split("To set Retain: ")[1])).code).toBe(0);
  expect((await report(rig, ["migrate", "--apply", used.name, doomed.name])).problems).toEqual([]);
  expect(policyOf(await rig.reread(doomed.pv))).toBe("Retain");
  expect(rig.sim.volumes()).toHaveLength(6);
});

scenario("a rollback keeps the size and policy that the PV has by then", async ({ stage, expect }) => {
  const rig = await stage({ backend: "heketi-file", start: false });
  const driver = `${unique("files")}.example.org`;
  await rig.start({ CSI_DRIVER_NAME: driver });
  const { claim, pv, name } = await oldVolume(rig, "glusterfs");
  await report(rig, ["migrate", "--apply", name]);
  // The command learns the driver's name from the Lease.
  expect((await rig.reread(pv)).spec.csi.driver).toBe(driver);
  await rig.patch(claim, { spec: { resources: { requests: { storage: "3Gi" } } } });
  await rig.when(claim, ({ status }) => status.capacity.storage === "3Gi");
  await rig.patch(pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } });

  await report(rig, ["migrate", "--rollback", name]);
  expect((await rig.reread(pv)).spec).toMatchObject({
    glusterfs: pv.spec.glusterfs,
    capacity: { storage: "3Gi" },
    persistentVolumeReclaimPolicy: "Retain",
  });
});

scenario(
  "mount options in the beta annotation, and a leading ReadOnlyMany, still mount the same",
  async ({ stage, expect }) => {
    const rig = await stage({ backend: "heketi-file" });
    const { pv, name } = await oldVolume(rig, "glusterfs", {
      annotations: { "volume.beta.kubernetes.io/mount-options": "auto_unmount,log-level=WARNING" },
      spec: { accessModes: ["ReadOnlyMany", "ReadWriteMany"] },
    });
    expect((await report(rig, ["migrate", "--apply", name])).problems).toEqual([]);
    expect((await rig.reread(pv)).spec).toMatchObject({
      accessModes: ["ReadWriteMany", "ReadOnlyMany"],
      mountOptions: ["auto_unmount", "log-level=WARNING"],
    });
  },
);

scenario("a PV is not taken down for a replacement that would be refused", async ({ stage, expect }) => {
  const rig = await stage({ backend: "heketi-file", start: false });
  const { pv, name } = await oldVolume(rig, "glusterfs", { policy: "Retain" });
  // Annotations are limited to 256 KiB. This leaves no room for those that the replacement adds.
  const used = Object.entries({ ...pv.metadata.annotations, padding: "" })
    .flat()
    .join("").length;
  await rig.patch(pv, { metadata: { annotations: { padding: "x".repeat(256 * 1024 - used - 10) } } });
  expect((await report(rig, ["migrate", "--apply", name])).problems[0].detail).toMatch(/refused to create.*422/);
  expect((await rig.reread(pv)).metadata).toMatchObject({ uid: pv.metadata.uid, finalizers: pv.metadata.finalizers });
  expect(await rig.api.list("ConfigMap", rig.namespace)).toEqual([]);
});

scenario(
  "an iSCSI PV that a node still uses, or whose file system has yet to grow, waits",
  async ({ stage, expect }) => {
    const rig = await stage({ start: false });
    const [mounted, growing] = await Promise.all([1, 2].map(() => oldVolume(rig, "glusterblock")));
    const { targetPortal, iqn, lun } = mounted.pv.spec.iscsi;
    const node = await rig.api.create({ apiVersion: "v1", kind: "Node", metadata: { name: unique("node") } });
    await rig.patch(
      node,
      { status: { volumesInUse: [`kubernetes.io/iscsi/${targetPortal}:${iqn}:${lun}`] } },
      "/status",
    );
    await rig.patch(
      growing.claim,
      { status: { conditions: [{ type: "FileSystemResizePending", status: "True" }] } },
      "/status",
    );

    const result = await report(rig, ["migrate", "--apply", mounted.name, growing.name]);
    expect(result.about(mounted.name).detail).toContain(`still attached to node ${node.metadata.name}`);
    expect(result.about(growing.name).detail).toContain("waiting for its file system to grow");
    await rig.delete(node);
  },
);

scenario("a hand-written PV's policy Delete, which nothing obeyed, is not turned on", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { claim, pv, name, volume } = await oldVolume(rig, "ovirt-csi", {
    annotations: { [PROVISIONED_BY]: undefined },
  });
  expect((await report(rig, ["migrate", "--apply", name])).entries).toMatchObject([{ code: "migrated" }]);
  await rig.delete(claim);
  expect(policyOf(await rig.when(pv, ({ status }) => status.phase === "Released"))).toBe("Retain");
  expect(rig.sim.volumes()).toEqual([volume]);
});
