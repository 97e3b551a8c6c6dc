// Each feature, through each interface, with a small load and with ten times that. More than 12× is worse than linear.
import { mapLimited } from "../../../src/base/async.ts";
import { engineVariables } from "../../support/csi-backends.ts";
import { loopDevices, mountAccess, nodeVolume, startPlugin } from "../../support/csi.ts";
import { addMachine } from "../../support/machines.ts";
import { oldVolume } from "../../support/old-volumes.ts";
import { startEngine } from "../../support/ovirt/simulator.ts";
import { keyOf } from "../../support/rig.ts";
import { startSandbox } from "../../support/sandbox.ts";
import { startSnapshotController } from "../../support/snapshot-controller.ts";
import { fromSnapshot, requestSnapshot } from "../../support/snapshots.ts";
import { until } from "../../support/wait.ts";
import { ratio } from "./figures.ts";
import { CLIENTS, cpuMsOf, LONG, timed, trial } from "./trial.ts";
import { watchStates } from "./watch.ts";

const DISKS_PER_VM = 10;
const each = (items, work) => mapLimited(items, CLIENTS, work);
const range = (length) => Array.from({ length }, (_, index) => index);

/** `measure` takes a size, and a function that times a named step. */
async function tenfold(small, measure) {
  const times = new Map();
  const note = (name, ms) => times.set(name, [[ms / 1000], ...(times.get(name) ?? [])]);
  for (const size of [small, 10 * small])
    await measure(size, async (name, work) => note(name, await timed(work)), note);
  return [...times].map(([name, pair]) => ratio(`${name}: ${10 * small} against ${small}`, 12, pair, "s", "and"));
}

/** Resolves once each of the objects has been seen in that state. */
async function allReach({ access }, kind, stateOf, state, names, begin) {
  const watch = watchStates(access, kind, stateOf);
  await begin();
  await Promise.all(names().map((name) => watch.reached(name, state)));
  watch.stop();
}

function deleteAll({ cluster, rig }, pvs) {
  const remove = () =>
    each(pvs, ({ spec }) => rig.api.delete("PersistentVolumeClaim", keyOf({ metadata: spec.claimRef })));
  const names = () => pvs.map(({ metadata }) => metadata.name);
  return allReach(cluster.info, "PersistentVolume", () => "there", "gone", names, remove);
}

async function runTool({ cli }, ...args) {
  const { code, stdout, stderr } = await cli(args);
  // Findings are a result like any other.
  if (code > 1 || !stdout) throw new Error(`${args[0]} failed: ${stdout}${stderr}`);
}

/** The tools that change things exit with 0 only if they have done so. */
async function applyTool({ cli }, ...args) {
  const { code, stdout, stderr } = await cli([...args, "--apply"]);
  if (code !== 0) throw new Error(`${args[0]} failed: ${stdout}${stderr}`);
}

/** Old volumes are migrated, deleted, undeleted, and at last purged. */
const changingTools = (size, step) =>
  trial({ backend: "ovirt", simulator: { lockMs: 0 } }, async (bench) => {
    const { rig, drained } = bench;
    await rig.spawn({ KEEP_DELETED_FOR: "72h" }).working();
    const apply = (...args) => step(`stowage ${args[0]} --apply`, () => applyTool(rig, ...args));
    const old = await each(range(size), () => oldVolume(rig, "ovirt-csi"));
    const deleteClaims = async () => {
      await drained();
      await each(old, async ({ claim, pv }) => {
        const { uid } = (await rig.reread(claim)).metadata;
        await rig.delete(claim);
        await rig.when(pv, ({ metadata }) => metadata.annotations["stowage.internal/kept"]?.includes(uid));
      });
    };
    await apply("migrate");
    await deleteClaims();
    await apply("undelete", "--all", "-n", rig.tenant);
    const { id } = await rig.sim.plant({ name: "imported", size: rig.descriptor.gib });
    await apply("import", id, "--class", rig.className, "--claim", `${rig.tenant}/imported`);
    await step("stowage hand-back", () => runTool(rig, "hand-back"));
    await deleteClaims();
    await apply("purge", ...old.map(({ name }) => name));
  });

const onKubernetes = (size, step) =>
  trial({ backend: "ovirt", simulator: { lockMs: 0 } }, async (bench) => {
    const { cluster, rig, burst, pvsOf, attach, detach } = bench;
    const stop = await startSnapshotController(cluster.info);
    await rig.spawn().working();
    const machines = await each(range(size / DISKS_PER_VM), () => addMachine(rig));
    let names, attachments, snapshots;
    await step("Claims", async () => ({ names } = await burst(size)));
    const pvs = await pvsOf(names);
    await step("Attaches", async () => {
      attachments = await Promise.all(pvs.map((pv, index) => attach(pv, machines[index % machines.length])));
    });
    for (const tool of [["list"], ["audit"], ["doctor"], ["explain", `${rig.tenant}/${names[0]}`]])
      await step(`stowage ${tool[0]}`, () => runTool(rig, ...tool));
    await step("Detaches", () => Promise.all(attachments.map((name) => detach(name))));

    const larger = { spec: { resources: { requests: { storage: "2Gi" } } } };
    const raise = () => each(names, (name) => rig.api.patch("PersistentVolumeClaim", `${rig.tenant}/${name}`, larger));
    const [sizeOf, pvNames] = [({ spec }) => spec.capacity.storage, () => pvs.map(({ metadata }) => metadata.name)];
    await step("Expansions", () => allReach(cluster.info, "PersistentVolume", sizeOf, "2Gi", pvNames, raise));

    const take = async () => (snapshots = await each(names, (name) => requestSnapshot(rig, { metadata: { name } })));
    const [isReady, taken] = [({ status }) => status?.readyToUse, () => snapshots.map(({ metadata }) => metadata.name)];
    await step("Snapshots", () => allReach(cluster.info, "VolumeSnapshot", isReady, true, taken, take));
    await step("Restores", () => Promise.all(snapshots.map((one) => burst(1, { size: "2Gi", ...fromSnapshot(one) }))));
    await step("Restores of one snapshot", () => burst(size, { size: "2Gi", ...fromSnapshot(snapshots[0]) }));
    await step("Deletes", () => deleteAll(bench, pvs));
    stop();
  });

const massDelete = (size, step, note) =>
  trial({ subject: "stowage" }, async (bench) => {
    const { rig, burst, drained } = bench;
    for (let made = 0; made < size; made += 500) await burst(500);
    await drained();
    const [pvs, before] = [await rig.api.list("PersistentVolume"), cpuMsOf(rig.stowage.pid)];
    await step("Deletes on Heketi", () => deleteAll(bench, pvs));
    note("Stowage's CPU for them", cpuMsOf(rig.stowage.pid) - before);
  });

/** The calls that Nomad makes to the controller. */
async function csiController(size, step) {
  const [box, engine] = await Promise.all([startSandbox(), startEngine({ lockMs: 0 })]);
  const { call } = await startPlugin(box, "csi", engineVariables(engine));
  const volumeCapability = mountAccess("", "SINGLE_NODE_WRITER");
  const wanted = { volumeCapabilities: [volumeCapability], parameters: { scope: "default", storageDomainName: "nfs" } };
  const create = async (name) => (await call("CreateVolume", { name: `volume-${name}`, ...wanted })).volume.volumeId;
  // A new process first waits out any create of its predecessor.
  await until("the first volume", () => create("first"), LONG);
  const vms = range(size / DISKS_PER_VM).map((index) => engine.addVm({ name: `vm-${index}` }));
  let ids;
  await step("CreateVolume", async () => (ids = await each(range(size), create)));
  for (const method of ["ControllerPublishVolume", "ControllerUnpublishVolume", "DeleteVolume"]) {
    const send = (volumeId, index) => call(method, { volumeId, nodeId: vms[index % vms.length].id, volumeCapability });
    await step(method, () => each(ids, send));
  }
  await Promise.all([box.stop(), engine.stop()]);
}

/** A stage includes the formatting of a blank disk. */
async function nodePlugin(size, step) {
  const box = await startSandbox();
  const disks = loopDevices(box);
  try {
    const plugin = await startPlugin(box, "node", disks.nodeVariables);
    const volumes = range(size).map(() =>
      nodeVolume(box, plugin, { volumeId: disks.plug().id, volumeCapability: mountAccess() }),
    );
    await step("NodeStageVolume", () => each(volumes, (volume) => volume.stage()));
    await step("NodeUnstageVolume", () => each(volumes, (volume) => volume.unstage()));
  } finally {
    await box.stop().then(disks.unplugAll);
  }
}

export const WIDE = {
  features: () => tenfold(30, onKubernetes),
  tools: () => tenfold(10, changingTools),
  deletes: () => tenfold(500, massDelete),
};
/** These need root. */
export const PLUGINS = {
  "csi-controller": () => tenfold(30, csiController),
  "node-plugin": () => tenfold(4, nodePlugin),
};
