import { describe, inject } from "vitest";
import { BACK_ENDS } from "../support/back-ends.ts";
import { CrashTest } from "../support/crash-points.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { scenario } from "../support/scenario.ts";

/** Many claims are polled at once. */
const SPARINGLY = { interval: 150, timeout: 120_000 };
const isGrown = ({ status }) =>
  status.capacity.storage === "3Gi" || status.conditions?.some(({ type }) => type === "FileSystemResizePending");

function operationsOn(rig) {
  const provision = async (subject) => {
    await subject.create();
    subject.pv = await rig.bound(subject.claim, SPARINGLY);
  };
  const deleteClaim = ({ claim }) => rig.delete(claim);
  const allGone = async ({ claim }) => {
    await rig.gone(claim, SPARINGLY);
    await rig.gone({ kind: "PersistentVolume", metadata: { name: `pvc-${claim.metadata.uid}` } }, SPARINGLY);
  };
  return {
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
  };
}

/** The enumeration comes from a recording, so these only show that the recording has caught the heart of each. */
const LANDMARKS = {
  create: [/^POST \/(blockvolumes|volumes|disks)$/, /^POST \/persistentvolumes$/],
  delete: [/^DELETE \/(blockvolumes|volumes|disks)\/:id$/, /^DELETE \/persistentvolumes/],
  expand: [/^(POST .*expand|PUT \/disks\/:id)$/, /^PATCH \/persistentvolumes.*capacity/],
};

async function crashEverywhere(backend, operation, { stage, expect }) {
  const rig = await deployProxied(inject("cluster"), { backend, env: { LEASE_SECONDS: "120" } }, stage);
  rig.expected.growths = 1;
  const test = new CrashTest(rig, operationsOn(rig)[operation]);

  const steps = await test.record();
  for (const landmark of LANDMARKS[operation]) expect(steps).toContainEqual(expect.stringMatching(landmark));
  const subjects = await test.crashAt(steps);
  console.log(`${backend} ${operation}: ${subjects.length} crashes at ${steps.length} calls`);

  expect(test.strayWrites).toEqual([]);
  if (operation !== "expand") return;
  for (const { claim } of subjects.filter(({ varied }) => !varied)) {
    const { size } = rig.sim.volumes().find(({ name }) => name.endsWith(claim.metadata.uid));
    expect(size).toBe(backend === "ovirt" ? 3 * 2 ** 30 : 3);
    expect((await rig.bound(claim)).spec.capacity.storage).toBe("3Gi");
  }
}

describe.concurrent.each(Object.keys(BACK_ENDS))("%s", (backend) => {
  for (const operation of Object.keys(LANDMARKS)) {
    const title = `a successor finishes ${operation} after a crash at any of its calls`;
    scenario(title, (context) => crashEverywhere(backend, operation, context), { timeout: 600_000 });
  }
});
