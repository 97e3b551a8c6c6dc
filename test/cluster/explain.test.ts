import { addMachine, readiness, requestAttachment, setNodeStatus } from "../support/machines.ts";
import { keyOf, unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { asController, report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const explain = (rig, claim, env) => report(rig, ["explain", keyOf(claim)], env);
const stepsOf = ({ withCode }) => withCode("next").map(({ facts }) => facts.step);
const assigned = (rig, claim) =>
  rig.when(claim, ({ metadata }) => metadata.annotations?.["volume.beta.kubernetes.io/storage-provisioner"]);
const hasFailed = ({ metadata }) => metadata.annotations?.["stowage.internal/last-failure"];

scenario("with no controller, it says so and why one would fail", async ({ stage, expect }) => {
  const rig = await stage({ start: false, secret: { type: "Opaque" } });
  const claim = await assigned(rig, await rig.claim());
  await until("the PV controller's event", async () => (await rig.api.list("Event", rig.tenant)).length > 0);

  for (const env of [{}, asController(rig)]) {
    const result = await explain(rig, claim, env);
    expect(stepsOf(result)).toEqual(["create"]);
    expect(result.problems).toMatchObject([
      { code: "secret", detail: expect.stringContaining('has type "Opaque"') },
      { code: "leader", detail: expect.stringContaining("no controller is running") },
    ]);
    expect(result.withCode("event")).toMatchObject([{ status: env.KUBECONFIG ? "unchecked" : "note" }]);
  }
  expect(rig.sim.requests).toEqual([]);

  await rig.putSecret();
  await rig.start();
  const pv = await rig.bound(claim);
  const laptop = { PROVISIONER_NAME: undefined, POD_NAMESPACE: undefined };
  const result = await report(rig, ["explain", claim.metadata.name, "-n", rig.tenant], laptop);
  expect(result).toMatchObject({ ok: true, provisioner: rig.name });
  expect(result.withCode("state")[1].detail).toContain(volumeIdOf(pv));
});

scenario("it gives the controller's refusals, waits and last failure", async ({ stage, expect }) => {
  const rig = await stage({ simulator: { hostingGib: 100 } });
  const late = await rig.putClass({ name: unique("late"), volumeBindingMode: "WaitForFirstConsumer" });
  const shared = await rig.claim({ accessModes: ["ReadWriteMany"] });
  const huge = await rig.claim({ size: "1Ti" });
  const waiting = await rig.claim({ storageClassName: late.metadata.name });
  rig.expected.pending.push(shared, huge, waiting);
  await Promise.all([shared, huge].map((claim) => rig.when(claim, hasFailed)));

  const refused = await explain(rig, shared);
  expect(stepsOf(refused)).toEqual(["refuse"]);
  const [{ detail, fix }] = refused.problems;
  expect((await rig.event(shared, "ProvisioningFailed")).message).toBe(`${detail}. Fix: ${fix}`);
  expect((await explain(rig, huge)).problems).toMatchObject([
    { code: "last-failure", fix: expect.stringMatching(/^Ask for less/) },
  ]);
  const calm = await explain(rig, waiting);
  expect([calm.ok, calm.withCode("next")[0].detail]).toEqual([true, expect.stringContaining("WaitForFirstConsumer")]);
  await rig.delete(huge);
});

scenario("it says whose a claim is when it is not ours", async ({ stage, expect }) => {
  const [rig, peer] = await Promise.all([stage({ start: false }), stage()]);
  const claimOf = async (storageClassName, metadata) => {
    const claim = await rig.claim({ storageClassName, metadata });
    rig.expected.pending.push(claim);
    return claim;
  };
  const classOf = async (provisioner, parameters) =>
    (await rig.putClass({ name: unique("class"), provisioner, parameters })).metadata.name;
  const verdict = async (className) => (await explain(rig, await claimOf(className))).withCode("next")[0];

  const foreign = await explain(rig, await claimOf(await classOf("example.net/nfs", { restsecretnamespace: "nfs" })));
  expect([foreign.ok, foreign.withCode("next")[0].detail]).toEqual([
    true,
    expect.stringMatching(/example.net\/nfs.*not ours/),
  ]);
  expect((await verdict(await classOf(peer.name, { hacount: "x" }))).fix).toContain(`-n ${peer.namespace}`);
  expect(await verdict(await classOf("example.org/typo"))).toMatchObject({
    status: "problem",
    fix: expect.stringContaining(rig.name),
  });
  expect(await verdict("no-such-class")).toMatchObject({
    status: "problem",
    detail: expect.stringMatching(/does not exist/),
  });

  const forged = await claimOf("", { annotations: { "stowage.internal/last-failure": "red\x1b[31m\nline" } });
  expect((await rig.cli(["explain", keyOf(forged)])).stdout).toContain("red [31m line");
  expect(await rig.cli(["explain", `${keyOf(forged)}x`])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`nearest is ${keyOf(forged)}.`),
  });
});

scenario("it follows a deleted claim to its stuck PV", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  await rig.putSecret({ data: { key: "last-year's" } });
  // This shows that the controller has seen the new Secret.
  await rig.event(await rig.claim({ name: "canary" }), "ProvisioningFailed");
  await rig.delete(claim);
  await rig.when(pv, hasFailed);

  const result = await explain(rig, claim);
  expect(result.withCode("state")).toMatchObject([{ detail: expect.stringContaining("its claim has been deleted") }]);
  expect(stepsOf(result)).toEqual(["delete"]);
  expect(result.problems.map(({ code, fix }) => [code, fix])).toEqual(
    ["back-end", "last-failure"].map((code) => [code, expect.stringMatching(/admin key/)]),
  );
  await rig.putSecret();
  await rig.gone(pv);
});

scenario("it explains a growth, an attach and a detach that wait, with no controller", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const { claim, pv } = await rig.provision();
  const [first, second] = [await addMachine(rig), await addMachine(rig)];
  const leaving = await rig.when(await requestAttachment(rig, pv, first.node), ({ status }) => status.attached);
  await rig.stowage.stop();
  await setNodeStatus(rig, first.node, readiness("Unknown"));
  await rig.delete(leaving);
  const arriving = await requestAttachment(rig, pv, second.node);
  await rig.patch(claim, { spec: { resources: { requests: { storage: "2Gi" } } } });

  const result = await explain(rig, claim);
  expect(stepsOf(result).sort()).toEqual(["attach", "detach", "grow", "nothing"]);
  const objection = { detail: expect.stringMatching(/is not Ready/), fix: expect.stringMatching(/out-of-service/) };
  expect(result.withCode("holder")).toMatchObject([objection, objection]);
  expect(stepsOf(await report(rig, ["explain", "--attachment", arriving.metadata.name]))).toEqual(["attach"]);
});

scenario("it names the permission for which a running controller holds off", async ({ stage, expect }) => {
  const rbac = (objects) =>
    objects.map((one) => ({ ...one, rules: one.rules?.filter(({ resources }) => resources[0] !== "endpoints") }));
  const rig = await stage({ rbac, start: false });
  rig.spawn();
  const claim = await rig.claim();
  rig.expected.pending.push(claim);
  await rig.event(claim, "HoldingOff");
  expect((await explain(rig, claim)).problems.map(({ detail }) => detail)).toEqual(
    ["list", "watch"].map((verb) => expect.stringContaining(`may not ${verb} endpoints`)),
  );
});

scenario("objects are named as for kubectl, unless a namespace is called like a kind", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  const { name } = claim.metadata;
  await rig.api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: "pvc" } });
  await rig.claim({ namespace: "pvc", name: "namesake", storageClassName: "" });
  for (const [args, group] of [
    [[`pvc/${name}`, "-n", rig.tenant, "-o", "json"], `Claim ${keyOf(claim)}`],
    [[`-n=${rig.tenant}`, "PersistentVolumeClaim", name, "-o=JSON"], `Claim ${keyOf(claim)}`],
    [[`persistentvolume/${pv.metadata.name}`, "-ojson"], `PV ${pv.metadata.name}`],
    [["pvc/namesake", "-n", rig.namespace, "--output", "json"], "Claim pvc/namesake"],
  ]) {
    const { namespace, entries } = JSON.parse((await rig.cli(["explain", ...args], { POD_NAMESPACE: "" })).stdout);
    expect([namespace, entries[0].group]).toEqual([rig.namespace, group]);
  }
});
