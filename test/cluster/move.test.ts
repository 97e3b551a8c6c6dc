import { randomUUID } from "node:crypto";
import {
  IMAGE,
  isWhole,
  move,
  noLeftovers,
  stageMoves,
  statefulSet,
  useWorkloadCluster,
  workloadObject,
} from "../support/played-moves.ts";
import { startController } from "../support/process.ts";
import { keyOf, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { addWorker, nodeOf, schedulePod } from "../support/scheduler.ts";
import { report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

useWorkloadCluster();

const to = (rig) => ["--to", rig.newClass, ...IMAGE];
const policyOf = (pv) => pv.spec.persistentVolumeReclaimPolicy;
const pvOf = async (rig, claim) => keyOf(await rig.bound(claim));
const start = (rig, args) =>
  startController(rig.env({ KUBECONFIG: rig.cluster.kubeconfig, POD_NAMESPACE: rig.namespace }), {
    args: ["move", ...args],
  });

scenario("a Deployment's claim moves with its metadata, and its old volume stays until the finish", async (context) => {
  const { expect } = context;
  const rig = await stageMoves(context);
  const ownerReferences = [
    {
      apiVersion: "v1",
      kind: "Namespace",
      name: rig.tenant,
      uid: (await rig.api.get("Namespace", rig.tenant)).metadata.uid,
    },
  ];
  const metadata = {
    labels: { app: "shop" },
    annotations: { "argocd.argoproj.io/tracking-id": "shop" },
    ownerReferences,
  };
  const { claim, pv } = await rig.provision({ size: "2Gi", metadata });
  const workload = await rig.api.create(
    workloadObject(rig, "Deployment", "shop", { claimName: claim.metadata.name, replicas: 2 }),
  );
  await isWhole(rig, workload, 2);
  const args = [keyOf(claim), ...to(rig), "--size", "1 GiB"];

  const plan = await move(rig, ...args);
  expect(plan.codes).toEqual(["planned"]);
  expect(plan.about("stops").detail).toContain("Deployment shop will be scaled to 0");
  expect(plan.about("manager").detail).toContain("Argo CD");
  expect([await rig.reread(pv), rig.sim.volumes().length]).toEqual([pv, 1]);

  expect((await move(rig, ...args, "--apply")).codes).toEqual(["moved"]);
  const newPV = await rig.bound(claim);
  expect(await rig.reread(claim)).toMatchObject({
    metadata,
    spec: { storageClassName: rig.newClass, resources: { requests: { storage: "1Gi" } } },
  });
  const gid = "pv.beta.kubernetes.io/gid";
  expect([policyOf(newPV), newPV.metadata.annotations[gid]]).toEqual(["Delete", pv.metadata.annotations[gid]]);
  expect((await isWhole(rig, workload, 2)).metadata.annotations).not.toHaveProperty(["stowage.internal/replicas"]);
  expect(policyOf(await rig.when(pv, ({ status }) => status.phase === "Released"))).toBe("Retain");
  await noLeftovers(rig);
  expect((await move(rig, ...args, "--apply")).codes).toEqual(["moved"]);
  for (const tool of [["explain", keyOf(claim)], ["audit"]]) {
    const { problems, withCode } = await report(rig, tool);
    expect([problems, withCode("move")]).toMatchObject([[], [{ fix: expect.stringContaining("--finish") }]]);
  }

  expect((await move(rig, keyOf(claim), "--finish")).codes).toEqual(["planned"]);
  expect((await move(rig, keyOf(claim), "--finish", "--apply")).codes).toEqual(["finished"]);
  await rig.gone(pv);
  expect(rig.sim.volumes().map(({ id }) => id)).toEqual([volumeIdOf(newPV)]);
});

scenario("a StatefulSet's claims move two at a time, and only those of the class", async (context) => {
  const { expect } = context;
  const rig = await stageMoves(context);
  const [{ workload }, other] = await Promise.all([
    statefulSet(rig, { replicas: 3 }),
    rig.provision({ storageClassName: rig.newClass }),
  ]);
  const from = ["--from", rig.className];
  const moved = await move(rig, ...from, ...to(rig), "--parallel", "2", "--apply");
  expect(moved.codes).toEqual(["moved", "moved", "moved"]);
  expect(moved.about("template").fix).toContain("--cascade=orphan");
  await isWhole(rig, workload, 3);
  const claims = await rig.api.list("PersistentVolumeClaim", rig.tenant, "labelSelector=app");
  expect(claims.map(({ spec }) => spec.storageClassName)).toEqual(Array(3).fill(rig.newClass));
  expect(await pvOf(rig, other.claim)).toBe(keyOf(other.pv));
  expect((await move(rig, "-n", rig.tenant, "-l", "app", ...to(rig))).codes).toEqual(["moved", "moved", "moved"]);
  expect((await move(rig, "-n", rig.tenant, "--all", "--finish", "--apply")).codes.toSorted()).toEqual([
    "finished",
    "finished",
    "finished",
    "none",
  ]);
});

for (const pass of ["first", "last"]) {
  scenario(`a full target in the ${pass} pass leaves the old volume in use, and no other`, async (context) => {
    const { expect } = context;
    const rig = await stageMoves(context, { env: { KEEP_DELETED_FOR: "1h" } });
    await rig.putClass({ name: rig.newClass, reclaimPolicy: "Retain" });
    const { workload, claim, pv, key } = await statefulSet(rig);
    rig.failPass[pass] = { code: "NoSpace", message: "the new volume is full", fix: "Use a larger --size." };
    expect((await move(rig, key, ...to(rig), "--apply")).result).toMatchObject({
      code: "undone",
      fix: "Use a larger --size.",
    });
    await isWhole(rig, workload);
    expect(await rig.bound(claim)).toMatchObject({
      metadata: { uid: pv.metadata.uid },
      spec: { persistentVolumeReclaimPolicy: "Delete" },
    });
    expect((await rig.reread(claim)).metadata.uid === claim.metadata.uid).toBe(pass === "first");
    const events = await rig.api.list("Event", rig.tenant, "fieldSelector=reason=MoveUndone");
    expect(events).toMatchObject([{ type: "Warning", message: expect.stringContaining("is full") }]);
    await noLeftovers(rig);
  });
}

scenario("a rollback goes back only to the same data, unless it is told to discard the writes", async (context) => {
  const { expect } = context;
  const rig = await stageMoves(context);
  const { workload, claim, pv, key } = await statefulSet(rig);
  await move(rig, key, ...to(rig), "--apply");
  const abandoned = await rig.bound(claim);
  expect((await move(rig, key, "--rollback", "--apply")).codes).toEqual(["rolled-back"]);
  expect([await pvOf(rig, claim), policyOf(await rig.reread(pv))]).toEqual([keyOf(pv), "Delete"]);
  await rig.gone(abandoned);
  await isWhole(rig, workload);

  await move(rig, key, ...to(rig), "--apply");
  const written = await rig.bound(claim);
  rig.failPass.last = { code: "Conflict", message: "the volumes differ in orders.db", fix: "Check." };
  const { result } = await move(rig, key, "--rollback", "--apply");
  expect(result.detail).toMatch(/the workload has written since the move.*orders\.db/);
  expect(result.fix).toContain(`stowage move ${key} --to ${rig.className} --apply`);
  expect(await pvOf(rig, claim)).toBe(keyOf(written));
  await isWhole(rig, workload);

  expect((await move(rig, key, "--rollback", "--discard-writes", "--apply")).codes).toEqual(["rolled-back"]);
  expect([await pvOf(rig, claim), policyOf(await rig.reread(written))]).toEqual([keyOf(pv), "Retain"]);
  expect((await move(rig, key, "--rollback", "--discard-writes", "--apply")).codes).toEqual(["none"]);
  await isWhole(rig, workload);
  await move(rig, key, "--finish", "--apply");
  await rig.gone(written);
});

scenario("it says which pod to stop and waits, and a second run takes over", async (context) => {
  const { expect } = context;
  const rig = await stageMoves(context);
  const { claim } = await rig.provision();
  const pod = await schedulePod(rig, claim);
  await nodeOf(rig, pod);
  const first = start(rig, [keyOf(claim), ...to(rig), "--apply"]);
  await first.logged(new RegExp(`in use by pod ${pod.metadata.name}. Stop that now`));
  expect((await report(rig, ["explain", keyOf(claim)])).withCode("move")).toMatchObject([
    { facts: { phase: "copying" } },
  ]);
  expect((await rig.cli(["list"])).stdout).toContain("Moving");
  expect((await move(rig, keyOf(claim), "--finish", "--apply")).codes).toEqual(["refused"]);

  const second = start(rig, [keyOf(claim), "--apply"]);
  expect(await first.exited).toBe(1);
  expect(first.lines.join("\n")).toContain("another command has taken the move over");
  await rig.delete(pod);
  expect(await second.exited).toBe(0);
  expect((await rig.reread(claim)).spec.storageClassName).toBe(rig.newClass);
});

scenario("the sending pod makes way for a workload that changes nodes", async (context) => {
  const rig = await stageMoves(context);
  const [{ claim }, { node }] = await Promise.all([rig.provision(), addWorker(rig, { id: randomUUID() })]);
  const on = (one) => schedulePod(rig, claim, { "kubernetes.io/hostname": keyOf(one) });
  const first = await on(rig.nodes[0]);
  await nodeOf(rig, first);
  const command = start(rig, [keyOf(claim), ...to(rig), "--apply"]);
  await command.logged(/Stop that now/);
  const second = await on(node);
  await nodeOf(rig, second);
  await rig.delete(first);
  const isFollower = ({ metadata, spec }) => metadata.name.endsWith("-send") && spec.nodeName === keyOf(node);
  await until("the sending pod to follow", async () => (await rig.api.list("Pod", rig.tenant)).some(isFollower));
  await rig.delete(second);
  context.expect(await command.exited).toBe(0);
});

scenario("a claim that its user deletes during the copy is not brought back", async (context) => {
  const rig = await stageMoves(context);
  const { claim, pv } = await rig.provision();
  const pod = await schedulePod(rig, claim);
  await nodeOf(rig, pod);
  const command = start(rig, [keyOf(claim), ...to(rig), "--apply"]);
  await command.logged(/Stop that now/);
  await rig.delete(claim);
  context.expect(await command.exited).toBe(1);
  await rig.delete(pod);
  await Promise.all([claim, pv].map((one) => rig.gone(one)));
  await noLeftovers(rig);
});

scenario("a claim that is deleted before its move is finished comes back on the new volume", async (context) => {
  const rig = await stageMoves(context, { env: { KEEP_DELETED_FOR: "1h" } });
  const { claim } = await rig.provision();
  await move(rig, keyOf(claim), ...to(rig), "--apply");
  const newPV = await rig.bound(claim);
  await rig.delete(claim);
  await rig.event(newPV, "VolumeKept");
  context
    .expect((await move(rig, keyOf(claim), "--finish", "--apply")).result.detail)
    .toContain("may hold the only copy");
  context.expect((await report(rig, ["undelete", keyOf(claim), "--apply"])).about("result").code).toBe("undeleted");
  context.expect(await pvOf(rig, claim)).toBe(keyOf(newPV));
});

scenario("a ReadWriteOncePod claim moves while its workload is stopped", async (context) => {
  const rig = await stageMoves(context);
  const { workload, key } = await statefulSet(rig, { template: { accessModes: ["ReadWriteOncePod"] } });
  context.expect((await move(rig, key, ...to(rig), "--apply")).codes).toEqual(["moved"]);
  await isWhole(rig, workload);
});

scenario("the plan names what stands in the way, and then nothing is changed", async (context) => {
  const { expect } = context;
  const rig = await stageMoves(context);
  const { claim, pv } = await rig.provision({ metadata: { finalizers: ["example.org/backup"] } });
  const whenScaled = { persistentVolumeClaimRetentionPolicy: { whenScaled: "Delete" } };
  const set = await statefulSet(rig, whenScaled);
  expect((await move(rig, set.key, ...to(rig), "--apply")).result.detail).toContain("deletes its claims");

  const quota = await rig.api.create({
    apiVersion: "v1",
    kind: "ResourceQuota",
    metadata: { namespace: rig.tenant, name: "storage" },
    spec: { hard: { "requests.storage": "3Gi" } },
  });
  await rig.when(quota, ({ status }) => status.used);
  await rig.api.patch("Namespace", rig.tenant, {
    metadata: { labels: { "pod-security.kubernetes.io/enforce": "restricted" } },
  });
  const { problems } = await move(rig, keyOf(claim), ...to(rig), "--access-mode", "rox", "--apply");
  expect(problems.map(({ code, detail, fix }) => `${code}: ${detail} ${fix}`)).toEqual([
    expect.stringMatching(/^claim: .*example.org\/backup/),
    expect.stringMatching(/^modes: .*--access-mode/),
    expect.stringMatching(/^admission: .*exceeded quota/),
    expect.stringMatching(/^admission: .*enforce=baseline/),
  ]);
  expect(await rig.reread(pv)).toEqual(pv);

  await rig.api.patch("Namespace", rig.tenant, {
    metadata: { labels: { "pod-security.kubernetes.io/enforce": "baseline" } },
  });
  await Promise.all([rig.delete(quota), rig.patch(claim, { metadata: { finalizers: null } })]);
  expect((await move(rig, keyOf(claim), ...to(rig))).codes).toEqual(["planned"]);
  for (const [args, words] of [
    [[keyOf(claim), "--to", `${rig.newClass}x`], `nearest is ${rig.newClass}`],
    [[keyOf(claim), ...to(rig), "--size", "10"], "with its unit"],
    [["-l", "a b", ...to(rig)], "selector"],
    [["--all", "-l", "", ...to(rig)], "by name, or by"],
    [to(rig), "by name, or by"],
  ])
    expect(await rig.cli(["move", ...args])).toMatchObject({ code: 2, stderr: expect.stringContaining(words) });
});
