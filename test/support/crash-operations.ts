// The operations that are crashed at each of their calls, on any back end.
import { addAttributesClass, askForAttributes, whenModified } from "./attributes.ts";
import { BACK_ENDS } from "./back-ends.ts";
import { commitId } from "./build.ts";
import { CrashTest } from "./crash-points.ts";
import { addMachine, requestAttachment } from "./machines.ts";
import { deployProxied } from "./proxy-rig.ts";
import { volumeIdOf } from "./rig.ts";
import { contentOf, fromClaim, fromSnapshot, requestSnapshot, whenReady } from "./snapshots.ts";

/** Many claims are polled at once. */
const SPARINGLY = { interval: 400, timeout: 180_000 };
/** Enough that no VM is asked to take more disks than it can. */
const MACHINES = 3;
const isGrown = ({ status }) =>
  status.capacity.storage === "3Gi" || status.conditions?.some(({ type }) => type === "FileSystemResizePending");

/** The enumeration comes from a recording, so these only show that the recording has caught the heart of each. */
const LANDMARKS = {
  create: /^POST \/persistentvolumes$/,
  delete: /^DELETE \/persistentvolumes/,
  expand: /^PATCH \/persistentvolumes.*capacity/,
  modify: /^PATCH \/persistentvolumes.*volumeAttributesClassName/,
  attach: /^PATCH \/volumeattachments.*\+attachment/,
  detach: /^PATCH \/volumeattachments.*deleteFromPrimitiveList/,
  snapshot: /^PATCH \/volumesnapshotcontents.*snapshotHandle/,
  "delete snapshot": /^PATCH \/volumesnapshotcontents.* finalizers$/,
  restore: /^POST \/persistentvolumes$/,
  clone: /^POST \/persistentvolumes$/,
};

export const operationsOf = (backend) => Object.keys(BACK_ENDS[backend].landmarks);

/** That many points, or all under CRASH_POINTS=all. Each commit draws other points, unless SEED is set. */
export const sampleOf = (count) => ({
  sample: process.env.CRASH_POINTS === "all" ? Infinity : count,
  seed: process.env.SEED ?? commitId("HEAD").slice(0, 7),
});

/** These need the snapshot-controller. */
export const copyOperationsOf = (backend) => Object.keys(BACK_ENDS[backend].copyLandmarks ?? {});

function operationsOn(rig, expect) {
  const machines = [];
  let placed = 0;
  let attribute, attributesClass;
  const provision = async (subject) => {
    await subject.create();
    subject.pv = await rig.bound(subject.claim, SPARINGLY);
  };
  const place = async (subject) => {
    await provision(subject);
    subject.machine = await (machines[placed++ % (rig.descriptor.joinsChanges ? Infinity : MACHINES)] ??=
      addMachine(rig));
  };
  const requestOn = async (subject, { node }) => {
    const name = `${subject.claim.metadata.name}-on-${node.metadata.name}`;
    subject.attachment = await requestAttachment(rig, subject.pv, node, { name });
  };
  const expectHolders = async ({ pv }, holders) =>
    expect((await rig.sim.volumes()).find(({ id }) => id === volumeIdOf(pv)).holders).toEqual(holders);
  const attached = async (subject) => {
    await rig.when(subject.attachment, ({ status }) => status.attached, SPARINGLY);
    await expectHolders(subject, [subject.machine.vm.id]);
  };
  const deleteClaim = ({ claim }) => rig.delete(claim);
  const allGone = async ({ claim }) => {
    await rig.gone(claim, SPARINGLY);
    await rig.gone({ kind: "PersistentVolume", metadata: { name: `pvc-${claim.metadata.uid}` } }, SPARINGLY);
  };
  // A late attach can land after its attachment has gone. The volume's delete must then free it.
  const abandon = async (subject) => (await rig.delete(subject.attachment), deleteClaim(subject));
  const requestOwnSnapshot = async (subject) => {
    subject.snapshot = subject.own(await requestSnapshot(rig, subject.claim, subject.claim.metadata));
  };
  const snapshotted = async (subject) => {
    await provision(subject);
    await requestOwnSnapshot(subject);
    await whenReady(rig, subject.snapshot, SPARINGLY);
  };
  const snapshotGone = async ({ snapshot }) => {
    await rig.gone(snapshot, SPARINGLY);
    await rig.gone(contentOf(snapshot), SPARINGLY);
  };
  const deleteAll = (subject) =>
    Promise.all([subject.copy, subject.snapshot, subject.claim].filter(Boolean).map(rig.delete));
  const nothingLeft = async (subject) => {
    if (subject.snapshot) await snapshotGone(subject);
    for (const claim of [subject.copy, subject.claim].filter(Boolean)) await allGone({ claim });
  };
  const copying = (prepare, sourceOf) => ({
    prepare,
    async begin(subject) {
      const name = `${subject.claim.metadata.name}-copy`;
      subject.copy = subject.own(await rig.claim({ name, size: "2Gi", ...sourceOf(subject) }));
    },
    async finished({ copy }) {
      const id = volumeIdOf(await rig.bound(copy, SPARINGLY));
      const volume = (await rig.sim.volumes()).find((one) => one.id === id);
      expect(volume).toMatchObject({ size: 2 * rig.descriptor.gib, sourceId: expect.any(String) });
    },
    meanwhile: deleteAll,
    finishedOtherwise: nothingLeft,
  });
  return {
    snapshot: {
      prepare: provision,
      begin: requestOwnSnapshot,
      finished: ({ snapshot }) => whenReady(rig, snapshot, SPARINGLY),
      meanwhile: deleteAll,
      finishedOtherwise: nothingLeft,
    },
    "delete snapshot": {
      prepare: snapshotted,
      begin: ({ snapshot }) => rig.delete(snapshot),
      finished: snapshotGone,
      meanwhile: deleteClaim,
      finishedOtherwise: nothingLeft,
    },
    restore: copying(snapshotted, ({ snapshot }) => fromSnapshot(snapshot)),
    clone: copying(provision, ({ claim }) => fromClaim(claim)),
    create: {
      begin: (subject) => subject.create(),
      finished: ({ claim }) => rig.bound(claim, SPARINGLY),
      meanwhile: deleteClaim,
      finishedOtherwise: allGone,
    },
    delete: {
      prepare: provision,
      begin: deleteClaim,
      finished: allGone,
      meanwhile: ({ pv }) => rig.delete(pv),
      finishedOtherwise: allGone,
    },
    expand: {
      prepare: provision,
      begin: ({ claim }) => rig.patch(claim, { spec: { resources: { requests: { storage: "3Gi" } } } }),
      finished: ({ claim }) => rig.when(claim, isGrown, SPARINGLY),
      meanwhile: deleteClaim,
      finishedOtherwise: allGone,
    },
    modify: {
      async prepare(subject) {
        attribute ??= rig.descriptor.addAttribute(rig.sim);
        subject.className = await (attributesClass ??= addAttributesClass(rig, attribute.parameters));
        await provision(subject);
      },
      begin: ({ claim, className }) => askForAttributes(rig, claim, className),
      async finished({ claim, className, pv }) {
        await whenModified(rig, claim, className, SPARINGLY);
        expect((await rig.sim.volumes()).find(({ id }) => id === volumeIdOf(pv))).toMatchObject(attribute.shown);
        expect((await rig.reread(pv)).spec.volumeAttributesClassName).toBe(className);
      },
      meanwhile: deleteClaim,
      finishedOtherwise: allGone,
    },
    attach: {
      prepare: place,
      begin: (subject) => requestOn(subject, subject.machine),
      finished: attached,
      meanwhile: abandon,
      finishedOtherwise: allGone,
    },
    detach: {
      async prepare(subject) {
        await place(subject);
        await requestOn(subject, subject.machine);
        await attached(subject);
      },
      begin: ({ attachment }) => rig.delete(attachment),
      async finished(subject) {
        await rig.gone(subject.attachment, SPARINGLY);
        await expectHolders(subject, []);
      },
      // The pod moves to another node.
      async meanwhile(subject) {
        subject.machine = (await Promise.all(machines)).find((machine) => machine !== subject.machine);
        await requestOn(subject, subject.machine);
      },
      finishedOtherwise: attached,
    },
  };
}

/** The body of a scenario. `sample` takes that many points, chosen by `seed`, in place of all. */
export async function crashEverywhere(cluster, backend, operation, { stage, expect }, { sample, seed } = {}) {
  const { gib, copyLandmarks } = BACK_ENDS[backend];
  const landmarks = { ...BACK_ENDS[backend].landmarks, ...copyLandmarks };
  const rig = await deployProxied(cluster, { backend, env: { LEASE_SECONDS: "120" } }, stage);
  rig.expected.growths = 1;
  const test = new CrashTest(rig, operationsOn(rig, expect)[operation]);

  const steps = await test.record();
  for (const landmark of [landmarks[operation], LANDMARKS[operation]]) {
    expect(steps).toContainEqual(expect.stringMatching(landmark));
  }
  if (seed) console.log(`${backend} ${operation}: SEED=${seed}`);
  const subjects = await test.crashAt(steps, { sample, seed, change: landmarks[operation] });
  const crashes = subjects.filter(({ reached }) => reached).map(({ step }) => step);
  console.log(
    `${backend} ${operation}: ${crashes.length} crashes for ${subjects.length} points at ${steps.length} calls`,
  );
  expect(crashes).toContainEqual(expect.stringMatching(landmarks[operation]));

  expect(test.strayWrites).toEqual([]);
  if (operation !== "expand") return;
  const volumes = await rig.sim.volumes();
  for (const { claim } of subjects.filter(({ varied }) => !varied)) {
    expect(volumes.find(({ name }) => name.endsWith(claim.metadata.uid)).size).toBe(3 * gib);
    expect((await rig.bound(claim)).spec.capacity.storage).toBe("3Gi");
  }
}
