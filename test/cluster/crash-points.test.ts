import { describe, inject } from "vitest";
import { BACK_ENDS } from "../support/back-ends.ts";
import { CrashTest } from "../support/crash-points.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { scenario } from "../support/scenario.ts";

const isGrown = ({ status }) =>
  status.capacity.storage === "3Gi" || status.conditions?.some(({ type }) => type === "FileSystemResizePending");

function operationsOn(rig) {
  const provision = async (subject) => {
    await subject.create();
    subject.pv = await rig.bound(subject.claim);
  };
  const deleteClaim = ({ claim }) => rig.delete(claim);
  const allGone = async ({ claim }) => {
    await rig.gone(claim);
    await rig.gone({ kind: "PersistentVolume", metadata: { name: `pvc-${claim.metadata.uid}` } });
  };
  return {
    create: {
      begin: (subject) => subject.create(),
      finished: ({ claim }) => rig.bound(claim),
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
      finished: ({ claim }) => rig.when(claim, isGrown),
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

describe.concurrent.each(Object.keys(BACK_ENDS))("%s", (backend) => {
  for (const [operation, landmarks] of Object.entries(LANDMARKS)) {
    scenario(`a successor finishes ${operation} after a crash at any of its calls`, async ({ stage, expect }) => {
      const rig = await deployProxied(inject("cluster"), { backend, env: { LEASE_SECONDS: "120" } }, stage);
      rig.expected.growths = 1;
      const test = new CrashTest(rig, operationsOn(rig)[operation]);

      const steps = await test.record();
      expect(steps).toEqual(expect.arrayContaining(landmarks.map((pattern) => expect.stringMatching(pattern))));
      const subjects = await test.crashAt(steps);
      console.log(`${backend} ${operation}: ${subjects.length} crashes at ${steps.length} calls\n${steps.join("\n")}`);

      expect(test.strayWrites).toEqual([]);
      if (operation !== "expand") return;
      for (const { claim } of subjects.filter(({ varied }) => !varied)) {
        const { size } = rig.sim.volumes().find(({ name }) => name.endsWith(claim.metadata.uid));
        expect(size).toBe(backend === "ovirt" ? 3 * 2 ** 30 : 3);
        expect((await rig.bound(claim)).spec.capacity.storage).toBe("3Gi");
      }
    });
  }
});
