// The old PV is ours to delete and its class is ours to provision, so the running controller punishes any slip.
import { kill, toolSteps } from "../support/killed-tools.ts";
import { oldVolume } from "../support/old-volumes.ts";
import { keyOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { podUsing, report } from "../support/tools.ts";

const policyOf = (pv) => pv.spec.persistentVolumeReclaimPolicy;

/** What a write does, in words that are the same for every PV. */
function stepOf({ method, path, body }) {
  const { spec, data, metadata } = JSON.parse(body);
  const effect = spec?.persistentVolumeReclaimPolicy ?? (data && `finished=${JSON.parse(data["state.json"]).finished}`);
  const collection = /configmaps|persistentvolume(claim)?s/.exec(path)?.[0] ?? path;
  // The first journal of a PV is created, and later ones are patched.
  return [
    data ? "WRITE" : method,
    collection,
    effect ?? (metadata?.["$deleteFromPrimitiveList/finalizers"] && "finalizers"),
  ]
    .filter(Boolean)
    .join(" ");
}

const { stepsOf, atStep } = toolSteps("migrate", stepOf);

async function adopted(rig) {
  const old = await oldVolume(rig, "ovirt-flex", { by: rig.name });
  await rig.event(old.pv, "VolumeAdopted");
  return old;
}

scenario(
  "a kill after any write is followed by a resume, or by a rollback",
  async ({ stage, expect }) => {
    const rig = await stage({ backend: "ovirt" });
    const first = await adopted(rig);
    const steps = await stepsOf(rig, ["--apply", first.name]);
    expect(await stepsOf(rig, ["--rollback", first.name])).toEqual(steps);
    expect(steps[0]).toBe("WRITE configmaps finished=false");
    expect(steps).not.toContain("DELETE persistentvolumeclaims");

    const survive = async (step) => {
      const { claim, pv, name } = await adopted(rig);
      for (const [begun, finished] of [
        ["--apply", "--apply"],
        ["--rollback", "--rollback"],
        ["--apply", "--rollback"],
      ]) {
        const situation = `${begun} killed after ${step}, then ${finished}`;
        expect(await atStep(rig, [begun, name], step, kill), situation).toBe(null);
        const left = await rig.reread(pv);
        if (left?.metadata.deletionTimestamp) expect(policyOf(left), situation).toBe("Retain");

        expect((await report(rig, ["migrate", finished, keyOf(claim)])).problems, situation).toEqual([]);
        const { spec, metadata } = await rig.reread(pv);
        expect(spec, situation).toHaveProperty(finished === "--apply" ? "csi" : "flexVolume");
        expect([policyOf({ spec }), metadata.deletionTimestamp], situation).toEqual(["Delete", undefined]);
        expect(await rig.reread(claim), situation).toMatchObject({
          metadata: { uid: claim.metadata.uid },
          spec: { volumeName: name },
          status: { phase: "Bound" },
        });
      }
    };
    const remaining = steps.values();
    await Promise.all(
      [1, 2, 3].map(async () => {
        for (const step of remaining) await survive(step);
      }),
    );
    expect(rig.sim.history.map(({ event }) => event)).toEqual(Array(steps.length + 1).fill("planted"));
  },
  { timeout: 600_000 },
);

scenario("a claim that is deleted while it has no PV leaves its volume retained", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { claim, pv, name, volume } = await adopted(rig);
  await atStep(rig, ["--apply", name], "PATCH persistentvolumes finalizers", kill);
  expect(await rig.reread(pv)).toBeUndefined();
  expect((await report(rig, ["migrate", name])).problems).toMatchObject([{ code: "interrupted" }]);
  expect((await report(rig, ["audit"])).about(volume.id).code).toBe("in-progress");
  await rig.delete(claim);
  await rig.gone(claim);

  await report(rig, ["migrate", "--apply", name]);
  expect(policyOf(await rig.when(pv, ({ status }) => status.phase === "Released"))).toBe("Retain");
  expect(rig.sim.volumes()).toEqual([volume]);
});

scenario("a pod that appears midway keeps its PV", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { claim, pv, name } = await adopted(rig);
  let pod;
  const startPod = async () => (pod = await podUsing(rig, claim));
  expect(await atStep(rig, ["--apply", name], "DELETE persistentvolumes", startPod)).toBe(1);
  expect((await rig.reread(pv)).metadata.uid).toBe(pv.metadata.uid);

  await rig.delete(pod);
  expect((await report(rig, ["migrate", "--apply", name])).entries).toMatchObject([{ code: "migrated" }]);
});
