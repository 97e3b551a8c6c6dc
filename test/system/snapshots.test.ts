// Snapshots and clones, with Kubernetes' own snapshot-controller.
import { describe } from "vitest";
import { restore, save } from "../support/backups.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { keyOf, unique, volumeIdOf } from "../support/rig.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";
import { snapshotSuite } from "../support/snapshot-suite.ts";
import {
  contentOf,
  fromClaim,
  fromSnapshot,
  preProvision,
  requestSnapshot,
  snapshotClass,
  takeSnapshot,
  whenReady,
} from "../support/snapshots.ts";
import { report } from "../support/tools.ts";
import { sleep, until } from "../support/wait.ts";

const cluster = useOwnControlPlane(startSnapshotController);
const made = ({ sim }, kind = "created") => sim.history.filter(({ event }) => event === kind);
const failsWith = (rig, snapshot, pattern) =>
  rig.when(snapshot, ({ status }) => pattern.test(status?.error?.message ?? ""));

describe("ovirt", () => snapshotSuite("ovirt", { dependOnSource: false }));
describe("vsphere", () => snapshotSuite("vsphere", { dependOnSource: true }));

scenario(
  "the CRDs are picked up with no restart, and a replica that may not read them says so",
  async ({ stage, expect, onTestFinished }) => {
    const controlPlane = await startControlPlane();
    onTestFinished(controlPlane.stop);
    const isNew = ({ resources }) => resources[0].startsWith("volumesnapshot");
    const rbac = (objects) => objects.map((one) => ({ ...one, rules: one.rules?.filter((rule) => !isNew(rule)) }));
    const rig = await stage({ backend: "ovirt" }, controlPlane.info);
    const old = await stage({ backend: "ovirt", rbac, start: false }, controlPlane.info);
    old.spawn();
    const { claim } = await rig.provision();
    const source = fromSnapshot({ metadata: { name: "nightly" } });
    const restoring = await rig.claim(source);
    await rig.event(
      restoring,
      "ProvisioningFailed",
      /does not serve snapshot.storage.k8s.io.*Install the snapshot CRDs/,
    );

    onTestFinished(await startSnapshotController(controlPlane.info));
    await takeSnapshot(rig, claim, { name: "nightly" });
    await rig.bound(restoring);
    expect(rig.processes).toHaveLength(1);

    old.expected.pending.push(await old.claim(source));
    await old.event(old.expected.pending[0], "ProvisioningFailed", /missing permission to list volumesnapshot/);
    await old.provision();
  },
);

scenario("a claim with a source that it may not have gets no volume, and the reason", async ({ stage, expect }) => {
  const [rig, other] = [await stage({ backend: "vsphere" }), await stage({ backend: "ovirt" })];
  const { claim } = await rig.provision({ size: "2Gi" });
  const { snapshot, content } = await takeSnapshot(rig, claim);
  const foreign = await other.provision({ namespace: rig.tenant });
  other.expected.retained.push(volumeIdOf(foreign.pv));
  const unbound = await rig.claim({ storageClassName: "none" });
  // A tenant names the content of another namespace's snapshot, and even forges its own status.
  const stolen = await rig.api.create({
    ...snapshot,
    metadata: { namespace: other.tenant, name: unique("stolen") },
    spec: { source: { volumeSnapshotContentName: content.metadata.name } },
  });
  const forged = { readyToUse: true, boundVolumeSnapshotContentName: content.metadata.name };
  await rig.patch(stolen, { status: forged }, "/status");

  const cases = [
    [fromSnapshot(snapshot), /has 2Gi, and a copy cannot be smaller.*at least 2Gi/],
    [fromClaim(claim), /has 2Gi, and a copy cannot be smaller/],
    [{ ...fromSnapshot(snapshot), size: "2Gi", volumeMode: "Block" }, /has volumeMode Filesystem/],
    [{ ...fromClaim(claim), size: "2Gi", volumeMode: "Block" }, /has volumeMode Filesystem/],
    [fromSnapshot({ metadata: { name: "typo" } }), /VolumeSnapshot .*typo does not exist/],
    [fromClaim({ metadata: { name: "typo" } }), /source claim .*typo does not exist/],
    [fromClaim(unbound), /is not bound/],
    [fromClaim(foreign.claim), /is not a vsphere volume/],
    [{ ...fromSnapshot(stolen), size: "2Gi", namespace: other.tenant }, /is not (bound to|ready)/],
  ];
  const refused = await Promise.all(cases.map(([fields]) => rig.claim(fields)));
  for (const [index, [, pattern]] of cases.entries()) await rig.event(refused[index], "ProvisioningFailed", pattern);
  expect(made(rig)).toHaveLength(1);
  for (const one of [rig, other]) one.expected.pending.push(unbound, ...refused);

  const allow = { "snapshot.storage.kubernetes.io/allow-volume-mode-change": "true" };
  await rig.patch(content, { metadata: { annotations: allow } });
  await rig.bound(refused[2]);
  expect(rig.sim.volumes().map(({ keepAfterDeleteVm }) => keepAfterDeleteVm)).toEqual(["true", "true"]);
});

scenario("Heketi's volumes are refused, with what to do instead, and so is another driver's", async ({ stage }) => {
  const [rig, other] = [await stage({ backend: "heketi-file" }), await stage({ backend: "ovirt" })];
  const { claim } = await rig.provision();
  const snapshot = await requestSnapshot(rig, claim);
  await failsWith(rig, snapshot, /Heketi has no snapshots.*Copy the files/);
  rig.expected.pending.push(await rig.claim(fromClaim(claim)));
  await rig.event(rig.expected.pending[0], "ProvisioningFailed", /leave the source hidden.*Copy the files/);

  const misdirected = await requestSnapshot({ ...other, tenant: rig.tenant }, claim);
  await failsWith(rig, misdirected, /is not one that .* serves/);
  for (const one of [snapshot, misdirected]) await rig.delete(one).then(() => rig.gone(contentOf(one)));
});

scenario("on oVirt a copy waits, and says so, while a running VM has the source", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const [{ claim, pv }, { node, vm }] = [await rig.provision(), await addMachine(rig)];
  const attachment = await requestAttachment(rig, pv, node);
  await rig.when(attachment, ({ status }) => status.attached);
  const [snapshot, clone] = [await requestSnapshot(rig, claim), await rig.claim(fromClaim(claim))];
  const waiting = new RegExp(`only while no running VM has it, and VM ${vm.name}.*Stop the workload`);
  await Promise.all([failsWith(rig, snapshot, waiting), rig.event(snapshot, "SnapshotCreateFailed", waiting)]);
  await rig.event(clone, "ProvisioningFailed", waiting);
  // No attempt is recorded while it waits, and the source stays although its workload is uninstalled.
  expect((await rig.reread(contentOf(snapshot))).metadata.annotations ?? {}).not.toHaveProperty([
    "stowage.internal/snapshot",
  ]);
  await rig.delete(claim);
  await rig.event(claim, "SourceInUse");

  const lastWrite = Date.now();
  await rig.delete(attachment);
  await rig.bound(clone);
  const { status } = (await whenReady(rig, snapshot)).content;
  expect(status.error).toBeUndefined();
  expect(status.creationTime / 1e6).toBeGreaterThanOrEqual(lastWrite);
  await rig.event(snapshot, "SnapshotTakenLate", /had to wait, so it can hold what was written until/);
  expect(rig.sim.requests.filter(({ status }) => status >= 400 && status !== 404 && status !== 409)).toEqual([]);
});

scenario("a snapshot that is deleted while it is being taken neither leaks nor sticks", async ({ stage, expect }) => {
  const rig = await stage({ backend: "vsphere" });
  const { claim } = await rig.provision();
  rig.sim.holdJobs();
  const snapshot = await requestSnapshot(rig, claim);
  await until("the task", () => rig.sim.tasks.some(({ method }) => method.includes("CreateSnapshot")));
  await rig.delete(snapshot);
  await rig.when(contentOf(snapshot), ({ metadata }) => metadata.deletionTimestamp);
  rig.sim.releaseJobs();
  await rig.gone(contentOf(snapshot));
  expect([made(rig, "snapshot created").length, rig.sim.snapshots()]).toEqual([1, []]);
});

scenario("a failing snapshot is retried with back-off, whatever is written about it", async ({ stage, expect }) => {
  const rig = await stage({ backend: "vsphere" });
  const { claim } = await rig.provision();
  const fault = rig.sim.inject({
    method: "VStorageObjectCreateSnapshot_Task",
    jobFault: "NoDiskSpace",
    jobError: "Full.",
    times: Infinity,
  });
  const snapshot = await requestSnapshot(rig, claim);
  await failsWith(rig, snapshot, /Full\..*Free or add space/);
  const [before, began] = [fault.hits, Date.now()];
  await sleep(4_000);
  // The waits double from 250 ms, so their number grows with the logarithm of the time.
  expect(fault.hits - before).toBeLessThanOrEqual(Math.log2((Date.now() - began) / 250) + 2);
  fault.clear();
  await whenReady(rig, snapshot);
});

scenario("a source stays while it is copied, and is let go however the copy ends", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const [one, two] = [await rig.provision(), await rig.provision()];
  const { snapshot, content } = await takeSnapshot(rig, two.claim);
  rig.sim.holdJobs();
  const copies = [
    await rig.claim(fromClaim(one.claim)),
    await rig.claim(fromClaim(two.claim)),
    await rig.claim(fromSnapshot(snapshot)),
  ];
  await until("the copies to begin", () => made(rig).length === 5);
  await Promise.all([one.claim, two.claim, snapshot].map(rig.delete));
  await rig.event(one.claim, "SourceInUse", new RegExp(`being copied to claim ${copies[0].metadata.name}`));
  // Even with the finalizer taken off by force, the volume waits.
  await rig.patch(two.claim, { metadata: { finalizers: null } });
  await rig.event(two.pv, "VolumeFailedDelete", /is being cloned to claim/);
  expect([made(rig, "deleted"), made(rig, "snapshot deleted")]).toEqual([[], []]);

  await rig.delete(copies[0]);
  rig.sim.releaseJobs();
  for (const copy of copies.slice(1)) await rig.bound(copy);
  for (const object of [copies[0], one.pv, two.pv, snapshot, content]) await rig.gone(object);
});

scenario("a snapshot that someone else made is deleted only once an operator accepts it", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { pv } = await rig.provision();
  const id = "0b5f0c3e-6a52-4f0e-9d51-3f8f6e1c2a77";
  const uid = volumeIdOf(pv);
  const theirs = {
    id,
    name: `stowage-snapshot-${uid}-ffffffff-${uid}`,
    description: `stowage-copy:${uid}:${id} 2026-01-01T00:00:00Z`,
  };
  rig.sim.plant(theirs);
  const { snapshot, content } = await preProvision(rig, id, "Delete");
  await whenReady(rig, snapshot);

  await rig.delete(content);
  await rig.event(content, "SnapshotDeleteFailed", /is bound to VolumeSnapshot.*Delete that too/);
  await rig.delete(snapshot);
  const { message } = await rig.event(
    content,
    "SnapshotDeleteFailed",
    /made in another cluster \(owner tag ffffffff\)/,
  );
  expect(rig.sim.snapshots()).toHaveLength(1);
  expect(await rig.shell(message.split("To destroy only this one: ")[1])).toMatchObject({ code: 0 });
  await rig.gone(content);
  expect(rig.sim.snapshots()).toEqual([]);

  await failsWith(rig, (await preProvision(rig, id, "Retain")).content, /shows snapshot .* Check the snapshotHandle/);
});

scenario(
  "a snapshot that a delayed request makes is removed, and the recorded one stays",
  async ({ stage, expect }) => {
    const rig = await deployProxied(cluster(), { backend: "vsphere" }, stage);
    const { claim } = await rig.provision();
    let deliver;
    const before = () => new Promise((resolve) => (deliver = resolve));
    rig.storage.intercept(
      ({ body }) => !deliver && body.includes("<VStorageObjectCreateSnapshot_Task") && { drop: "in-transit", before },
    );
    const { handle } = await takeSnapshot(rig, claim);
    deliver();
    await until("the second snapshot to go", () => made(rig, "snapshot deleted").length === 1);
    expect(rig.sim.snapshots().map(({ id }) => id)).toEqual([handle]);
  },
);

describe.each(["ovirt", "vsphere"])("%s", (backend) => {
  scenario("a content that is created again gets its old snapshot, and never a new one", async ({ stage, expect }) => {
    const rig = await stage({ backend });
    const { content, handle } = await takeSnapshot(rig, (await rig.provision()).claim);
    const saved = await save(rig, content);
    const recreate = async () => {
      await rig.delete(content);
      await rig.patch(content, { metadata: { finalizers: null } });
      // The snapshot-controller may be the first to create it.
      await restore(rig, saved).catch((error) => expect(error.message).toMatch(/already exists|Conflict|modified/));
    };
    await recreate();
    await rig.when(content, ({ status }) => status?.snapshotHandle === handle);

    if (backend === "ovirt") {
      await rig.sim.removeBehindBack(handle);
      await recreate();
      await failsWith(rig, content, /was taken earlier.*never puts today's data in its place/);
    }
    expect(made(rig, "snapshot created")).toHaveLength(1);
  });
});

scenario("an oVirt snapshot cannot be imported, and outlasts a PV and a change of name", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { claim, pv } = await rig.provision();
  const { snapshot, content, handle } = await takeSnapshot(rig, claim);
  const imported = await report(rig, ["import", handle, "--class", rig.className, "--claim", `${rig.tenant}/x`]);
  expect(imported.problems).toMatchObject([{ detail: expect.stringContaining("is a snapshot") }]);

  const spec = { ...pv.spec, claimRef: undefined, csi: { ...pv.spec.csi, volumeHandle: handle } };
  const byHand = await rig.api.create({ ...pv, metadata: { name: unique("by-hand") }, spec });
  await rig.when(byHand, ({ status }) => status.phase === "Available");
  const [disk] = rig.sim.snapshots();
  const { name } = disk;
  await rig.delete(snapshot);
  await rig.event(content, "SnapshotDeleteFailed", new RegExp(`PV ${byHand.metadata.name} uses snapshot`));
  disk.name = "x";
  await rig.delete(byHand);
  await rig.event(content, "SnapshotDeleteFailed", new RegExp(`is named "x".*old alias in the engine: ${name}`));
  disk.name = name;
  await rig.gone(content);
  expect(rig.sim.snapshots()).toEqual([]);
});

scenario(
  "a content is told where its snapshot is, and without that it outlasts a wrong Secret",
  async ({ stage, expect }) => {
    const [rig, elsewhere] = [await stage({ backend: "ovirt" }), await stage({ backend: "ovirt", start: false })];
    const { snapshot, content } = await takeSnapshot(rig, (await rig.provision()).claim);
    const forget = () => rig.patch(content, { metadata: { annotations: { "stowage.internal/snapshot": null } } });
    await forget();
    await rig.when(content, ({ metadata }) => metadata.annotations?.["stowage.internal/snapshot"]);

    await rig.stowage.stop();
    await forget();
    await rig.putSecret({ data: rig.descriptor.credentials(elsewhere.sim) });
    await rig.delete(snapshot);
    await rig.start();
    await rig.event(content, "SnapshotDeleteFailed");
    await rig.putSecret();
    await rig.gone(content);
    expect(rig.sim.snapshots()).toEqual([]);
  },
);

scenario("doctor, explain and audit know snapshots", async ({ stage, expect }) => {
  const [rig, iscsi] = [await stage({ backend: "ovirt" }), await stage()];
  const { claim, pv } = await rig.provision();
  const retained = await takeSnapshot(rig, claim, { snapshots: await snapshotClass(rig, "Retain") });
  const lost = await takeSnapshot(rig, claim);
  const plan = await report(rig, ["move", keyOf(claim), "--to", rig.className, "--size", "2Gi", "--image", "stowage"]);
  expect(plan.about("snapshots").detail).toContain("2 snapshots");
  expect((await report(rig, ["audit"])).problems).toEqual([]);

  for (const object of [retained.snapshot, retained.content]) await rig.delete(object).then(() => rig.gone(object));
  await rig.sim.removeBehindBack(lost.handle);
  const audit = await report(rig, ["audit"]);
  expect(audit.problems).toMatchObject([{ code: "missing-snapshot", subject: lost.content.metadata.name }]);
  expect(audit.withCode("orphaned-snapshot")).toMatchObject([{ status: "note", subject: retained.handle }]);
  const { snapshot: orphan } = await whenReady(rig, (await preProvision(rig, retained.handle, "Delete")).snapshot);
  for (const object of [orphan, lost.snapshot]) await rig.delete(object).then(() => rig.gone(object));
  expect(rig.sim.snapshots()).toEqual([]);

  await rig.sim.attachBehindBack(volumeIdOf(pv), rig.sim.addVm().id);
  const waiting = await requestSnapshot(rig, claim);
  await failsWith(rig, waiting, /no running VM/);
  const restoring = await rig.claim(fromSnapshot(waiting));
  rig.expected.pending.push(restoring);
  const held = expect.objectContaining({ code: "snapshot", fix: expect.stringMatching(/Stop the workload/) });
  for (const args of [
    ["doctor"],
    ["explain", keyOf(restoring)],
    ["explain", `volumesnapshot/${waiting.metadata.name}`, "-n", rig.tenant],
  ]) {
    expect((await report(rig, args)).problems).toContainEqual(held);
  }

  // Kubernetes itself refuses a PV that is not a CSI one, so Stowage never gets a content to put the reason on.
  const refused = await requestSnapshot(iscsi, (await iscsi.provision()).claim);
  await iscsi.event(refused, "SnapshotCreateFailed", /Heketi has no snapshots.*Delete the VolumeSnapshot/);
  expect((await report(iscsi, ["doctor"])).problems).toMatchObject([
    { code: "snapshot-class" },
    { code: "snapshot", subject: keyOf(refused) },
  ]);
});
