// Saved, copied and hand-written PVs. None of them may cost a volume.
import { describe, inject } from "vitest";
import { destroyed, follow, lose, restore, save } from "../support/backups.ts";
import { addMachine, inUse, requestAttachment, setNodeStatus } from "../support/machines.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const BOUND_UID = "stowage.internal/bound-uid";
const withoutNotes = ({ metadata, ...manifest }) => {
  const annotations = Object.entries(metadata.annotations).filter(([key]) => !/bound-uid|owner-tag|address$/.test(key));
  return { ...manifest, metadata: { ...metadata, annotations: Object.fromEntries(annotations) } };
};
const persistentVolume = (metadata, spec) => ({ apiVersion: "v1", kind: "PersistentVolume", metadata, spec });

/** A volume whose PV and claim have been saved and then lost. */
async function stageBackup(stage, options) {
  const rig = await stage(options);
  const made = await rig.provision();
  await rig.when(made.pv, ({ metadata }) => metadata.annotations[BOUND_UID]);
  const saved = { pv: await save(rig, made.pv), claim: await save(rig, made.claim) };
  await lose(rig, made);
  return { rig, saved, id: volumeIdOf(made.pv) };
}

describe.each([
  ["as it is now written", (manifest) => manifest],
  ["as format 1 first wrote it", withoutNotes],
])("a saved PV %s", (_, form) => {
  for (const order of [
    ["pv", "claim"],
    ["claim", "pv"],
  ]) {
    scenario(
      `keeps its volume when applied with the ${order[0]} first, and the event's patch rebinds it`,
      async ({ stage, expect }) => {
        const { rig, saved, id } = await stageBackup(stage);
        const restored = {};
        for (const kind of order) {
          restored[kind] = await restore(rig, kind === "pv" ? form(saved.pv) : saved.claim);
          if (!restored.claim) await rig.event(restored.pv, "VolumeFailedDelete", /is a copy that no claim has bound/);
        }
        const event = await rig.event(restored.claim, "VolumeFailedDelete", /names PV .* as after a restore/);
        expect(destroyed(rig.sim)).toEqual([]);

        await follow(rig, event);
        expect(volumeIdOf(await rig.bound(restored.claim))).toBe(id);
        await rig.when(restored.pv, ({ metadata }) => metadata.annotations[BOUND_UID] === metadata.uid);
        await rig.stowage.kill();
        await rig.delete(restored.claim);
        await rig.start();
        await rig.gone(restored.pv);
        expect(destroyed(rig.sim)).toEqual([id]);
      },
    );
  }
});

scenario(
  "a copy that is never bound goes without its volume, unless an operator accepts it",
  async ({ stage, expect }) => {
    const { rig, saved, id } = await stageBackup(stage, { backend: "ovirt" });
    const first = await restore(rig, saved.pv);
    await rig.event(first, "VolumeFailedDelete", /To keep the volume, delete PV/);
    expect((await report(rig, ["audit"])).withCode("stuck-delete")).toHaveLength(1);
    await rig.delete(first);
    await rig.gone(first);
    expect(destroyed(rig.sim)).toEqual([]);

    const second = await restore(rig, saved.pv);
    await follow(rig, await rig.event(second, "VolumeFailedDelete", /--accept/), "stowage");
    await rig.gone(second);
    expect(destroyed(rig.sim)).toEqual([id]);
  },
);

describe("a copy that shows as Bound keeps its volume", () => {
  const untilPhase = (rig, pv, phase) => rig.when(pv, ({ status }) => status.phase === phase);
  async function expectKept(rig, copy, expect) {
    await rig.event(copy, "VolumeFailedDelete", /is a copy that no claim has bound/);
    await rig.delete(copy);
    await rig.gone(copy);
    expect(destroyed(rig.sim)).toEqual([]);
    rig.expected.retained.push(volumeIdOf(copy));
  }

  scenario("if its claim was gone, and only caches still had that", async ({ stage, expect }) => {
    const rig = await deployProxied(inject("cluster"), {}, stage);
    const made = await rig.provision();
    const saved = await save(rig, made.pv);
    rig.kube.silenceWatches(/persistentvolumeclaims/);
    await lose(rig, made);
    const copy = await untilPhase(rig, await restore(rig, saved), "Released");

    // This is what the PV controller writes while its queue of claims has yet to reach the deleted one.
    await rig.patch(copy, { status: { phase: "Bound" } }, "/status");
    await untilPhase(rig, copy, "Released");
    rig.kube.cutWatches(/persistentvolumeclaims/);
    await expectKept(rig, copy, expect);
  });

  scenario("if its claim was already being deleted", async ({ stage, expect }) => {
    const rig = await stage();
    const { claim, pv } = await rig.provision({ metadata: { finalizers: ["example.com/hold"] } });
    const saved = await save(rig, pv);
    for (const object of [claim, pv]) await rig.delete(object);
    await rig.patch(pv, { metadata: { finalizers: null } });
    const copy = await untilPhase(rig, await restore(rig, saved), "Bound");

    await rig.patch(claim, { metadata: { finalizers: null } });
    await expectKept(rig, copy, expect);
  });
});

scenario("--accept refuses what it cannot find, and changes nothing", async ({ stage, expect }) => {
  const rig = await stage();
  const { pv } = await rig.provision();
  for (const args of [
    ["--accept", `${pv.metadata.name},other`],
    ["--accept-tag", "0badcafe"],
    ["--accept", ""],
  ]) {
    expect(await rig.cli(["audit", ...args])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("no PV that Stowage may delete"),
    });
  }
  expect((await rig.reread(pv)).metadata.annotations).not.toHaveProperty(["stowage.internal/accepted-by"]);
});

scenario("another tenant's claim that names a released PV holds it, with a caution", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  const stranger = await rig.claim({ namespace: rig.namespace, volumeName: pv.metadata.name });
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", new RegExp(`The data was ${rig.tenant}/`));
  expect(destroyed(rig.sim)).toEqual([]);
  await rig.delete(stranger);
  await rig.gone(pv);
});

describe.each([
  ["a handle of its own", ({ csi }) => ({ csi: { ...csi, volumeHandle: unique("handle") } })],
  [
    "quotes around the volume's name",
    ({ csi }) => ({
      csi: {
        ...csi,
        volumeHandle: "x",
        volumeAttributes: { ...csi.volumeAttributes, volume: `"${csi.volumeAttributes.volume}"` },
      },
    }),
  ],
  [
    "an in-tree path into one of its folders",
    ({ csi }) => ({ glusterfs: { endpoints: "e", path: `/${csi.volumeAttributes.volume}/logs` } }),
  ],
  [
    "the id that Nomad would have",
    ({ csi }) => ({ csi: { driver: "other", volumeHandle: `${csi.volumeHandle.toUpperCase()}@a@b` } }),
  ],
])("a hand-written PV with %s", (_, sourceOf) => {
  scenario("protects a Gluster volume", async ({ stage, expect }) => {
    const rig = await stage({ backend: "heketi-file" });
    const { claim, pv } = await rig.provision();
    const { capacity, accessModes } = pv.spec;
    const spec = { capacity, accessModes, storageClassName: "none", ...sourceOf(pv.spec) };
    const twin = await rig.api.create(persistentVolume({ name: unique("twin") }, spec));
    await rig.delete(claim);
    await rig.event(pv, "VolumeFailedDelete", new RegExp(`PV ${twin.metadata.name} refers to the same volume`));
    expect(destroyed(rig.sim)).toEqual([]);
    await rig.delete(twin);
    await rig.gone(pv);
  });
});

scenario(
  "a copied PV whose handle was edited stands for the disk that it now names, and for no other",
  async ({ stage, expect }) => {
    const rig = await stage({ backend: "ovirt" });
    const [model, target] = [await rig.provision(), await rig.provision()];
    const { metadata, spec } = await save(rig, model.pv);
    const [name, csi] = [unique("edited"), { ...spec.csi, volumeHandle: volumeIdOf(target.pv) }];
    const claimRef = { namespace: rig.tenant, name };
    const copy = await restore(
      rig,
      persistentVolume({ name, annotations: metadata.annotations }, { ...spec, csi, claimRef }),
    );
    const claim = await rig.claim({ name, volumeName: name });
    await rig.bound(claim);
    await rig.delete(target.claim);
    await rig.event(target.pv, "VolumeFailedDelete", new RegExp(`PV ${name} refers to the same volume`));

    const { vm, node } = await addMachine(rig);
    const attachment = await rig.when(await requestAttachment(rig, copy, node), ({ status }) => status.attached);
    expect(rig.sim.volumes().map(({ holders }) => holders)).toEqual([[], [vm.id]]);

    // It does not stand in the way of the PV that it was copied from, and it ends as an ordinary volume does.
    await rig.delete(model.claim);
    await rig.gone(model.pv);
    expect(destroyed(rig.sim)).toEqual([volumeIdOf(model.pv)]);
    await rig.delete(attachment);
    await lose(rig, target);
    expect((await report(rig, ["audit"])).problems).toEqual([]);
    await rig.patch(claim, { spec: { resources: { requests: { storage: "2Gi" } } } });
    await rig.when(copy, ({ spec }) => spec.capacity.storage === "2Gi");
    await rig.delete(claim);
    await rig.gone(copy);
    expect(destroyed(rig.sim)).toEqual([model.pv, target.pv].map(volumeIdOf));
  },
);

scenario("a copy with an edited handle that no claim has bound destroys neither disk", async ({ stage, expect }) => {
  const { rig, saved, id } = await stageBackup(stage, { backend: "ovirt" });
  const other = rig.sim.plant({ name: "restored-by-a-backup-tool" });
  saved.pv.spec.csi.volumeHandle = other.id;
  const copy = await restore(rig, saved.pv);
  await rig.event(
    copy,
    "VolumeFailedDelete",
    new RegExp(`no claim has bound, as after a restore, so volume ${other.id}`),
  );
  await rig.delete(copy);
  await rig.gone(copy);
  expect(destroyed(rig.sim)).toEqual([]);
  rig.expected.retained.push(id, other.id);
});

describe.each(["heketi-block", "heketi-file"])("%s", (backend) => {
  for (const ending of ["unmounts it", "is declared out of service"]) {
    scenario(`a volume is kept while a Node lists it as in use, until that ${ending}`, async ({ stage, expect }) => {
      const rig = await stage({ backend });
      const { claim, pv } = await rig.provision();
      const node = await rig.api.create({ apiVersion: "v1", kind: "Node", metadata: { name: unique("node") } });
      await setNodeStatus(rig, node, inUse(pv));
      await rig.delete(claim);
      const event = await rig.event(pv, "VolumeFailedDelete", new RegExp(`node ${node.metadata.name} still lists`));
      expect(destroyed(rig.sim)).toEqual([]);
      await (ending === "unmounts it" ? setNodeStatus(rig, node, { volumesInUse: null }) : follow(rig, event));
      await rig.gone(pv);
    });
  }
});

/** As a hand-cleaned export has them: no uid in the PV's claimRef, and no volumeName in the claim. */
const cleaned = ({ pv, claim }) => ({
  pv: { ...pv, spec: { ...pv.spec, claimRef: { namespace: claim.metadata.namespace, name: claim.metadata.name } } },
  claim: {
    ...claim,
    metadata: {
      ...claim.metadata,
      annotations: Object.fromEntries(
        Object.entries(claim.metadata.annotations).filter(([key]) => !key.includes("/b")),
      ),
    },
    spec: { ...claim.spec, volumeName: undefined },
  },
});

scenario("restored claims wait for the PVs that are reserved for them", async ({ stage, expect }) => {
  const rig = await stage();
  const made = await Promise.all(Array.from({ length: 6 }, () => rig.provision()));
  const saved = await Promise.all(made.map(async ({ pv, claim }) => cleaned({ pv, claim: await rig.reread(claim) })));
  for (const one of made) await lose(rig, one);
  const create = ({ apiVersion, kind, metadata: { namespace, name, annotations }, spec }) =>
    rig.api.create({ apiVersion, kind, metadata: { namespace, name, annotations }, spec });
  for (const { pv } of saved) await rig.when(await create(pv), ({ status }) => status.phase === "Available");

  const claims = await Promise.all(saved.map(({ claim }) => create(claim)));
  const bound = await Promise.all(claims.map((claim) => rig.bound(claim)));
  expect(bound.map(volumeIdOf)).toEqual(made.map(({ pv }) => volumeIdOf(pv)));
  expect(rig.sim.requests.filter(({ method }) => method === "POST")).toHaveLength(6);
});

scenario(
  "a claim that its reserved PV does not fit is told so, and gets no empty volume meanwhile",
  async ({ stage, expect }) => {
    const { rig, saved, id } = await stageBackup(stage);
    const pv = await restore(rig, cleaned(saved).pv);
    const claim = await rig.claim({ name: saved.claim.metadata.name, size: "5Gi" });
    await rig.event(claim, "ProvisioningFailed", /is reserved for this claim, but has only 1Gi/);
    expect(rig.sim.volumes()).toHaveLength(1);

    await rig.delete(pv);
    expect(volumeIdOf(await rig.bound(claim))).not.toBe(id);
    rig.expected.retained.push(id);
  },
);

scenario("a new claim of a restored PV's name is offered that PV first", async ({ stage, expect }) => {
  const { rig, saved, id } = await stageBackup(stage);
  await rig.event(await restore(rig, saved.pv), "VolumeFailedDelete");
  const claim = await rig.claim({ name: saved.claim.metadata.name });
  await follow(rig, await rig.event(claim, "ProvisioningFailed", /has been restored for an earlier claim/));
  expect(volumeIdOf(await rig.bound(claim))).toBe(id);
  expect(rig.sim.volumes()).toHaveLength(1);
});

scenario(
  "a new PV needs no further write, and a copy with its managed fields is known for one",
  async ({ stage, expect }) => {
    const rig = await stage();
    const made = await rig.provision();
    await rig.event(made.claim, "ProvisioningSucceeded");
    const { metadata, spec } = await rig.reread(made.pv);
    expect(metadata.annotations[BOUND_UID]).toBe("as-created");
    expect(metadata.managedFields.map(({ manager }) => manager)).not.toContain("stowage");
    await lose(rig, made);

    // Velero gives a restored object the original's managed fields.
    const { name, annotations, finalizers, managedFields } = metadata;
    await until("a later time", () => Date.now() > Date.parse(metadata.creationTimestamp) + 2_000);
    await rig.stowage.stop();
    const copy = await rig.api.create(persistentVolume({ name, annotations, finalizers }, spec));
    await rig.patch(copy, { metadata: { managedFields } });
    await rig.start();
    await rig.event(copy, "VolumeFailedDelete", /is a copy that no claim has bound/);
    expect(destroyed(rig.sim)).toEqual([]);
    rig.expected.retained.push(volumeIdOf(made.pv));
  },
);

scenario("an original whose managed fields were cleared is still deleted with its claim", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  await rig.patch(pv, { metadata: { managedFields: [{}] } });
  await rig.when(pv, ({ metadata }) => metadata.annotations[BOUND_UID] === metadata.uid);
  await rig.delete(claim);
  await rig.gone(pv);
  expect(destroyed(rig.sim)).toEqual([volumeIdOf(pv)]);
});

scenario(
  "a new PV that looks like a copy still takes an abandoned claim's volume with it",
  async ({ stage, expect }) => {
    const rig = await deployProxied(inject("cluster"), {}, stage);
    rig.sim.holdJobs();
    const claim = await rig.claim();
    await until("the create", () => rig.sim.operations().length > 0);
    await rig.delete(claim);
    const pv = { kind: "PersistentVolume", metadata: { name: `pvc-${claim.metadata.uid}` } };
    // The process dies once the PV is written, and the PV loses its proof, as behind a slow admission webhook.
    const killed = new Promise((resolve) =>
      rig.kube.intercept(
        ({ method, path }) =>
          method === "POST" &&
          path.endsWith("/persistentvolumes") && { before: async () => resolve(await rig.stowage.kill()) },
      ),
    );
    rig.sim.releaseJobs();
    await killed;
    await until("the PV", () => rig.patch(pv, { metadata: { managedFields: [{}] } }));
    await rig.start();
    await Promise.all([claim, pv].map((object) => rig.gone(object)));
    expect(rig.sim.volumes()).toEqual([]);
  },
);
