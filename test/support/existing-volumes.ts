// Scenarios with volumes that Stowage did not make. Every back end runs them.
import { addMachine, requestAttachment } from "./machines.ts";
import { unique, volumeIdOf } from "./rig.ts";
import { report } from "./tools.ts";

const PATIENCE = { timeout: 120_000 };

export async function plant(rig, name, gib = 1) {
  const kind = rig.backend.startsWith("heketi") ? { kind: rig.backend.split("-")[1], auth: true } : {};
  const unit = rig.backend === "cinder" ? 1 : rig.descriptor.gib;
  const volume = await rig.sim.plant({ name, size: gib * unit, ...kind });
  rig.expected.retained.push(volume.id);
  return volume;
}

export const claimNamed = (rig, name) => ({ kind: "PersistentVolumeClaim", metadata: { namespace: rig.tenant, name } });

export const runImport = (rig, volume, claim, ...flags) =>
  report(rig, ["import", volume, "--class", rig.className, "--claim", `${rig.tenant}/${claim}`, ...flags]);

/** Attaches the PV, grows it to 3 GiB, and detaches it. */
async function expectServed(rig, expect, { id, pv, claim }) {
  const shown = async () => (await rig.sim.volumes()).find((volume) => volume.id === id);
  const machine = rig.sim.addVm && (await addMachine(rig));
  const attachment = machine && (await requestAttachment(rig, pv, machine.node));
  if (attachment) {
    await rig.when(attachment, ({ status }) => status.attached, PATIENCE);
    expect((await shown()).holders).toEqual([machine.vm.id]);
  }
  await rig.patch(claim, { spec: { resources: { requests: { storage: "3Gi" } } } });
  await rig.when(pv, ({ spec }) => spec.capacity.storage === "3Gi", PATIENCE);
  expect((await shown()).size).toBe(3 * rig.descriptor.gib);
  const isLeftToNode = ({ conditions = [] }) => conditions.some(({ type }) => type === "FileSystemResizePending");
  await rig.when(claim, ({ status }) =>
    rig.backend === "heketi-file" ? status.capacity.storage === "3Gi" : isLeftToNode(status),
  );
  if (!attachment) return;
  await rig.delete(attachment);
  await rig.gone(attachment, PATIENCE);
}

async function expectDeleted(rig, expect, { id, pv, claim }) {
  rig.expected.retained = rig.expected.retained.filter((one) => one !== id);
  rig.expected.doomed.push(id);
  await rig.delete(claim);
  await rig.gone(pv, PATIENCE);
  expect((await rig.sim.volumes()).map((volume) => volume.id)).not.toContain(id);
}

export async function importsAndServes(rig, expect) {
  const { id } = await plant(rig, "Old-Data", 2);
  const claim = claimNamed(rig, "data");
  const pvName = `stowage-${id}`;
  const fsType = rig.backend === "heketi-file" ? undefined : "ext3";
  const flags = fsType ? ["--fs-type", "EXT3"] : [];

  const plan = await runImport(rig, "Old-Data", "data", ...flags);
  expect(plan.problems).toEqual([]);
  expect(plan.withCode("planned")).toMatchObject([{ facts: { volumeId: id, bytes: 2 * 2 ** 30, pv: pvName } }]);
  expect([await rig.reread(claim), await rig.api.get("PersistentVolume", pvName)]).toEqual([undefined, undefined]);

  const done = await runImport(rig, `"${id.toUpperCase()}"\n`, "data", ...flags, "--apply");
  expect(done.entries.at(-1)).toMatchObject({ code: "imported" });
  expect((await rig.reread(claim)).status).toMatchObject({ phase: "Bound", capacity: { storage: "2Gi" } });
  const pv = await rig.bound(claim);
  expect([volumeIdOf(pv), pv.spec.persistentVolumeReclaimPolicy]).toEqual([id, "Retain"]);
  expect((pv.spec.csi ?? pv.spec.iscsi).fsType).toBe(fsType);

  const [second, audit] = await Promise.all([runImport(rig, id, "second", "--apply"), report(rig, ["audit"])]);
  expect(second.problems).toMatchObject([{ code: "refused", detail: `PV ${pvName} already has volume ${id}` }]);
  expect(audit.about(id).code).toBe("ours");
  await expectServed(rig, expect, { id, pv, claim });

  await rig.patch(pv, { spec: { persistentVolumeReclaimPolicy: "Delete" } });
  await expectDeleted(rig, expect, { id, pv, claim });
  expect(rig.sim.history.filter(({ event }) => event === "created")).toEqual([]);
}

/** A bound PV that says no more than a person would write. */
export async function bindByHand(rig, source, annotations) {
  const name = unique("by-hand");
  const pv = await rig.api.create({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name, annotations },
    spec: {
      capacity: { storage: "1Gi" },
      accessModes: ["ReadWriteOnce"],
      persistentVolumeReclaimPolicy: "Delete",
      storageClassName: rig.className,
      ...source,
    },
  });
  await rig.when(pv, ({ status }) => status.phase === "Available");
  const claim = await rig.claim({ volumeName: name });
  await rig.bound(claim);
  return { pv, claim };
}

export async function servesStaticPV(rig, expect) {
  const { id, name } = await plant(rig, unique("theirs"));
  const volumeAttributes = rig.sim.addVm ? undefined : { volume: name, servers: rig.sim.hosts.join(",") };
  const csi = { driver: rig.name.replace("/", "."), volumeHandle: id, volumeAttributes };
  const { pv, claim } = await bindByHand(rig, { csi });
  await expectServed(rig, expect, { id, pv, claim });

  await rig.delete(claim);
  await rig.when(pv, ({ status }) => status.phase !== "Bound");
  const [audit, explained] = await Promise.all([
    report(rig, ["audit"]),
    report(rig, ["explain", `pv/${pv.metadata.name}`]),
  ]);
  const verdict = expect.stringContaining(
    "static PV of our driver, so its volume is attached and grown, and never deleted",
  );
  expect(audit.about(id)).toMatchObject({ code: "ours", detail: verdict });
  expect(explained.withCode("next")).toMatchObject([{ detail: verdict }]);
  await rig.delete(pv);
  await rig.gone(pv);
}

/** `origins` has, by origin, the retired provisioner's name and its PV's source for a volume. */
export async function migratesToOurDriver(rig, expect, origins) {
  const olds = await Promise.all(
    Object.entries(origins).map(async ([origin, { by, sourceOf }]) => {
      const volume = await plant(rig, unique("pvc"));
      const annotations = { "pv.kubernetes.io/provisioned-by": by };
      return { origin, id: volume.id, ...(await bindByHand(rig, sourceOf(volume), annotations)) };
    }),
  );
  const names = olds.map(({ pv }) => pv.metadata.name);
  const plan = await report(rig, ["migrate", ...names]);
  for (const { origin, pv } of olds) {
    expect(plan.about(pv.metadata.name)).toMatchObject({
      detail: expect.stringMatching(/^it mounts only while the legacy driver \S+ runs$/),
      fix: `stowage migrate --apply ${pv.metadata.name}`,
      facts: { origin },
    });
  }
  const applied = await report(rig, ["migrate", "--apply", ...names]);
  expect(applied.entries.map(({ code }) => code)).toEqual(olds.map(() => "migrated"));
  await Promise.all(olds.map(async (old) => expectServed(rig, expect, { ...old, pv: await rig.reread(old.pv) })));
  await Promise.all(olds.map((old) => expectDeleted(rig, expect, old)));
}
