// Both volumes are the running controller's to delete, and a real StatefulSet controller waits to make the claim anew.
import { mapLimited } from "../../src/base/async.ts";
import { bindingToolSteps, kill } from "../support/killed-tools.ts";
import {
  IMAGE,
  isWhole,
  move,
  noLeftovers,
  stageMoves,
  statefulSet,
  useWorkloadCluster,
} from "../support/played-moves.ts";
import { keyOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { report } from "../support/tools.ts";

useWorkloadCluster();

/** What a write does, in words that are the same for every claim. */
function stepOf({ method, path, body }) {
  const { metadata = {}, spec = {}, reason } = JSON.parse(body);
  const [, collection, name = metadata.name ?? ""] = /v1\/(?:namespaces\/[^/]+\/)?(\w+)(?:\/(.*))?/.exec(path);
  const text = collection === "persistentvolumeclaims" ? undefined : metadata.annotations?.["stowage.internal/move"];
  const { phase, pass, target, workloads, saved } = JSON.parse(text ?? "{}");
  const effects = {
    [name.replace(/^stowage-move-\w+/, "own")]: name.startsWith("stowage-move"),
    [phase ?? pass ?? "no record"]: text !== undefined,
    "with target": target,
    "with workloads": workloads?.length,
    "with claim": saved,
    [spec.persistentVolumeReclaimPolicy]: spec.persistentVolumeReclaimPolicy,
    [spec.claimRef?.uid ? "release" : `reserve for ${spec.claimRef?.name.slice(0, 4)}`]: spec.claimRef,
    [`replicas=${spec.replicas}`]: "replicas" in spec,
    hold: metadata.finalizers,
    "let go": metadata["$deleteFromPrimitiveList/finalizers"],
    [reason]: reason,
  };
  return [method, collection, ...Object.keys(effects).filter((key) => effects[key])].join(" ");
}

const { stepsOf, atStep } = bindingToolSteps("move", stepOf);
const forward = (rig, { key }) => [key, "--to", rig.newClass, ...IMAGE, "--apply"];
const back = (_, { key }) => [key, "--rollback", "--apply"];
const SLOW = { timeout: 1_200_000 };

async function expectSettled(rig, expect, { workload, claim, pv }, isMoved, situation) {
  await isWhole(rig, workload);
  const { metadata, spec } = await rig.bound(claim);
  expect([metadata.name !== keyOf(pv), spec.persistentVolumeReclaimPolicy], situation).toEqual([isMoved, "Delete"]);
  expect(metadata.annotations, situation).not.toHaveProperty(["stowage.internal/move"]);
  expect(await rig.reread(claim), situation).toMatchObject({
    metadata: { labels: claim.metadata.labels },
    spec: { storageClassName: isMoved ? rig.newClass : rig.className },
  });
  if (isMoved)
    expect((await rig.when(pv, ({ status }) => status.phase === "Released")).spec.persistentVolumeReclaimPolicy).toBe(
      "Retain",
    );
  await rig.delete(workload);
}

for (const [title, next] of [
  ["resumes", forward],
  ["rolls back", back],
]) {
  scenario(
    `a move that is killed after any write ${title}`,
    async (context) => {
      const { expect } = context;
      const rig = await stageMoves(context);
      const steps = await stepsOf(rig, forward(rig, await statefulSet(rig)));
      expect(steps).toEqual(
        expect.arrayContaining([
          "DELETE persistentvolumeclaims",
          "POST persistentvolumeclaims",
          "PATCH statefulsets replicas=0",
        ]),
      );
      await mapLimited(steps, 4, async (step) => {
        const set = await statefulSet(rig);
        expect(await atStep(rig, forward(rig, set), step, kill), step).toBe(null);
        expect((await move(rig, ...next(rig, set))).problems, step).toEqual([]);
        await expectSettled(rig, expect, set, next === forward, step);
      });
      await noLeftovers(rig);
    },
    SLOW,
  );
}

scenario(
  "an undo that is killed after any write resumes",
  async (context) => {
    const { expect } = context;
    const rig = await stageMoves(context);
    async function halfSwitched() {
      const set = await statefulSet(rig);
      await atStep(rig, forward(rig, set), "PATCH persistentvolumeclaims let go", kill);
      return set;
    }
    const first = await halfSwitched();
    expect((await report(rig, ["explain", first.key])).problems).toMatchObject([
      { code: "move", facts: { phase: "switching" } },
    ]);
    await mapLimited(await stepsOf(rig, back(rig, first)), 4, async (step) => {
      const set = await halfSwitched();
      expect(await atStep(rig, back(rig, set), step, kill), step).toBe(null);
      expect((await move(rig, ...back(rig, set))).problems, step).toEqual([]);
      await expectSettled(rig, expect, set, false, step);
    });
    await noLeftovers(rig);
  },
  SLOW,
);

for (const [size, isMoved] of [
  ["2Gi", true],
  ["1Gi", false],
]) {
  scenario(`a controller that makes the claim first gets the data, with a ${size} target`, async (context) => {
    const { expect } = context;
    const rig = await stageMoves(context);
    const set = await statefulSet(rig);
    await rig.patch(set.claim, { metadata: { labels: { added: "later" } } });
    await atStep(rig, [...forward(rig, set), "--size", size], "PATCH persistentvolumeclaims let go", kill);
    await rig.patch(set.workload, { spec: { replicas: 1 } });
    await isWhole(rig, set.workload);
    expect(rig.sim.volumes()).toHaveLength(2);

    expect((await move(rig, set.key, "--apply")).codes).toEqual([isMoved ? "moved" : "undone"]);
    expect(keyOf(await rig.bound(set.claim)) !== keyOf(set.pv)).toBe(isMoved);
    expect((await rig.reread(set.claim)).metadata.labels.added).toBe("later");
  });
}

scenario("a new volume that a claim has had is never discarded, even once that claim is deleted", async (context) => {
  const rig = await stageMoves(context);
  const set = await statefulSet(rig);
  await atStep(rig, forward(rig, set), "PATCH statefulsets replicas=1", kill);
  const written = await rig.bound(set.claim);
  await Promise.all([set.workload, set.claim].map(rig.delete));
  await rig.gone(set.claim);
  rig.failPass.first = { code: "Conflict", message: "the volumes differ in orders.db", fix: "Check." };
  context.expect((await move(rig, ...back(rig, set))).codes).toEqual(["undone"]);
  context.expect(keyOf(await rig.bound(set.claim))).toBe(keyOf(written));
});
