import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { bindingToolSteps, kill } from "../support/killed-tools.ts";
import { oldVolume } from "../support/old-volumes.ts";
import { addAttached } from "../support/pods-on-vms.ts";
import { keyOf, unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { report } from "../support/tools.ts";

const KEEPING = { env: { KEEP_DELETED_FOR: "72h" } };
const KEEP_FOR = "stowage.internal/keep-deleted-for";
const METADATA = { labels: { app: "shop" }, annotations: { "example.org/owner": "team a" } };

const keepFor = (name, time) => ({ name, metadata: { name, annotations: { [KEEP_FOR]: time } } });
const termsNoted = (rig, pv) => rig.when(pv, ({ metadata }) => metadata.annotations["stowage.internal/keep-terms"]);
const deletedIds = ({ sim }) => sim.history.filter(({ event }) => event === "deleted").map(({ id }) => id);

async function deleted(rig, options?) {
  const { claim, pv } = await rig.provision({ metadata: METADATA, ...options });
  await termsNoted(rig, pv);
  await rig.delete(claim);
  return { claim, pv, event: await rig.event(pv, "VolumeKept") };
}

async function purge(rig, ...pvs) {
  const { entries } = await report(rig, ["purge", ...pvs.map(keyOf), "--apply"]);
  return entries.map(({ code }) => code);
}

for (const backend of LIGHT_BACK_ENDS) {
  scenario(`${backend}: a volume outlasts its claim, comes back, and can be purged`, async ({ stage, expect }) => {
    const rig = await stage({ backend, ...KEEPING });
    const { claim, pv, event } = await deleted(rig);
    const until = Date.parse(/kept until (\S+)\. /.exec(event.message)[1]);
    expect((until - Date.now()) / 3_600_000).toBeCloseTo(72, 1);
    expect(event.message).toContain(`stowage undelete pv/${keyOf(pv)} --apply`);
    expect(await rig.stowage.metric("stowage_class_kept_bytes")).toBe(2 ** 30);
    expect((await report(rig, ["audit"])).about(keyOf(pv))).toMatchObject({ code: "kept", status: "note" });

    expect((await report(rig, ["undelete", keyOf(claim)])).about("result").code).toBe("planned");
    expect(await rig.reread(claim)).toBeUndefined();
    expect((await report(rig, ["undelete", keyOf(claim), "--apply"])).about("result").code).toBe("undeleted");
    const again = await rig.reread(claim);
    expect(again).toMatchObject({ metadata: METADATA, spec: { volumeName: keyOf(pv) }, status: { phase: "Bound" } });
    expect(await rig.stowage.metric("stowage_class_kept_bytes")).toBe(0);
    expect(await purge(rig, pv)).toEqual(["refused"]);

    await rig.bound(again);
    await rig.delete(again);
    await rig.when(pv, ({ metadata }) => metadata.annotations["stowage.internal/kept"]?.includes(again.metadata.uid));
    expect((await report(rig, ["purge", keyOf(pv)])).entries).toMatchObject([{ code: "planned" }]);
    expect(deletedIds(rig)).toEqual([]);
    expect(await purge(rig, pv)).toEqual(["purged"]);
    expect(deletedIds(rig)).toEqual([volumeIdOf(pv)]);
  });
}

scenario("a namespace comes back whole, though its class and one PV were deleted too", async ({ stage, expect }) => {
  const className = unique("class");
  const rig = await stage({ storageClass: keepFor(className, "3 days") });
  const made = await Promise.all([rig.provision(), rig.provision()]);
  await Promise.all(made.map(({ pv }) => termsNoted(rig, pv)));
  const namespace = { kind: "Namespace", metadata: { name: rig.tenant } };
  await rig.api.delete("StorageClass", className);
  await Promise.all([made[0].pv, namespace].map(rig.delete));
  await rig.gone(namespace);
  for (const { pv } of made) await rig.event(pv, "VolumeKept");

  const { withCode } = await report(rig, ["undelete", "--all", "-n", rig.tenant, "--apply"]);
  expect(withCode("undeleted")).toHaveLength(2);
  for (const { claim, pv } of made) expect(volumeIdOf(await rig.bound(claim))).toBe(volumeIdOf(pv));
  await rig.gone(made[0].pv);
  expect(deletedIds(rig)).toEqual([]);

  // The PV that took the deleted one's place can still be deleted like any other.
  const successor = await rig.bound(made[0].claim);
  await rig.delete(await rig.reread(made[0].claim));
  await rig.event(successor, "VolumeKept");
  expect(await purge(rig, successor)).toEqual(["purged"]);
});

scenario("a volume that existed before the setting is kept, and so is a legacy one", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const [own, old] = await Promise.all([rig.provision(), oldVolume(rig, "ovirt-flex", { by: rig.name })]);
  await rig.event(old.pv, "VolumeAdopted");
  await rig.stowage.stop();
  await Promise.all([own.claim, old.claim].map(rig.delete));
  await rig.start(KEEPING.env);
  for (const { pv } of [own, old]) await rig.event(pv, "VolumeKept");
  expect((await report(rig, ["undelete", "--all", "-n", rig.tenant, "--apply"])).withCode("undeleted")).toHaveLength(2);
});

scenario("the class overrides the time, which then runs out by itself", async ({ stage, expect }) => {
  const rig = await stage({ ...KEEPING, storageClass: keepFor(unique("class"), "5s") });
  const { pv, event } = await deleted(rig);
  await rig.gone(pv);
  expect(Date.now()).toBeGreaterThan(Date.parse(/kept until (\S+)\. /.exec(event.message)[1]));

  await rig.putClass(keepFor(rig.className, "0"));
  const unkept = await rig.provision();
  await rig.delete(unkept.claim);
  await rig.gone(unkept.pv);
  expect(deletedIds(rig)).toEqual([pv, unkept.pv].map(volumeIdOf));
});

scenario("a time that cannot be read deletes nothing until it is corrected", async ({ stage, expect }) => {
  const rig = await stage({ storageClass: keepFor(unique("class"), "72") });
  const { claim, pv } = await rig.provision();
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", /keep-deleted-for: "72".*such as 72h/);
  expect(deletedIds(rig)).toEqual([]);
  await rig.putClass(keepFor(rig.className, "72h"));
  await rig.event(pv, "VolumeKept");
  await purge(rig, pv);
});

scenario("a tenant can neither shorten the time nor reach another's volume", async ({ stage, expect }) => {
  const rig = await stage(KEEPING);
  const forged = JSON.stringify({ format: "1", seconds: 0 });
  const annotations = { [KEEP_FOR]: "0", "stowage.internal/keep-terms": forged, "stowage.internal/kept": forged };
  const { claim, pv } = await deleted(rig, { metadata: { annotations } });
  const thief = await rig.claim({ namespace: rig.namespace, name: claim.metadata.name, volumeName: keyOf(pv) });
  const refusal = (await report(rig, ["undelete", keyOf(claim), "--apply"])).about("result");
  expect([refusal.code, refusal.detail]).toEqual(["refused", expect.stringContaining(keyOf(thief))]);
  expect((await rig.reread(thief)).status.phase).toBe("Pending");
  await rig.delete(thief);
  await rig.gone(thief);

  await report(rig, ["undelete", keyOf(claim), "--apply"]);
  expect((await rig.reread(claim)).metadata.annotations).not.toHaveProperty([KEEP_FOR]);
  expect(keyOf(await rig.bound(claim))).toBe(keyOf(pv));
});

scenario("a claim that exists is never replaced, and namesakes are chosen by PV", async ({ stage, expect }) => {
  const rig = await stage(KEEPING);
  const first = await deleted(rig);
  const second = await rig.provision({ name: first.claim.metadata.name });
  const attempt = async (name) => (await report(rig, ["undelete", name, "--apply"])).about("result");
  expect(await attempt(keyOf(first.claim))).toMatchObject({
    code: "refused",
    detail: expect.stringMatching(/never replaced/),
  });
  expect((await rig.reread(first.claim)).metadata.uid).toBe(second.claim.metadata.uid);

  await rig.delete(second.claim);
  await rig.event(second.pv, "VolumeKept");
  const { fix } = await attempt(keyOf(first.claim));
  for (const { pv } of [first, second]) expect(fix).toContain(`pv/${keyOf(pv)}`);
  expect((await attempt(`pv/${keyOf(first.pv)}`)).code).toBe("undeleted");
  expect(await purge(rig, second.pv)).toEqual(["purged"]);
});

scenario("a claim that lacks room names the kept volumes", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt", ...KEEPING });
  const { claim, pv } = await deleted(rig, { size: "2Gi" });
  rig.sim.domains[0].availableGib = 1;
  const waiting = await rig.claim();
  const { message } = await rig.event(waiting, "ProvisioningFailed", /kept volumes/);
  expect(message).toContain(`${keyOf(pv)} (2Gi)`);
  expect(message).not.toContain(claim.metadata.name);
  await rig.delete(waiting);
  await purge(rig, pv);
});

const { stepsOf, atStep } = bindingToolSteps("undelete", ({ method, path }) =>
  [method, path.match(/namespaces|persistentvolume(claim)?s/g).at(-1)].join(" "),
);

for (const isPVDeleted of [false, true]) {
  scenario(`an undelete resumes after any write${isPVDeleted ? ", if the PV was deleted" : ""}`, async (context) => {
    const rig = await context.stage(KEEPING);
    const mistake = async () => {
      const namespace = await rig.api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: unique("t") } });
      const { claim, pv } = await deleted(rig, { namespace: keyOf(namespace) });
      await Promise.all((isPVDeleted ? [namespace, pv] : [namespace]).map(rig.delete));
      await rig.gone(namespace);
      return { claim, pv, args: [keyOf(claim), "--apply"] };
    };
    const steps = await stepsOf(rig, (await mistake()).args);
    context.expect(steps).toHaveLength(isPVDeleted ? 4 : 3);
    await Promise.all(
      steps.map(async (step) => {
        const { claim, pv, args } = await mistake();
        context.expect(await atStep(rig, args, step, kill), step).toBe(null);
        context.expect((await report(rig, ["undelete", ...args])).problems, step).toEqual([]);
        context.expect(volumeIdOf(await rig.bound(claim)), step).toBe(volumeIdOf(pv));
      }),
    );
    context.expect(deletedIds(rig)).toEqual([]);
  });
}

scenario("list shows a row per volume with no back end, and takes filters", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt", ...KEEPING });
  const [used, gone] = await Promise.all([addAttached(rig), deleted(rig, { name: "a", size: "2Gi" })]);
  const list = async (...args) => (await rig.cli(["list", ...args])).stdout.trim().split("\n");
  await rig.sim.stop();
  const [head, ...rows] = (await list()).map((line) => line.split(/ {3,}/));
  expect(head).toEqual(["NAMESPACE", "CLAIM", "CLASS", "SIZE", "BACKEND", "ID", "NODE", "SNAPSHOTS", "PV", "STATE"]);
  const rowOf = ({ claim, pv }, size, node, state) =>
    [rig.tenant, claim.metadata.name, rig.className, size, "ovirt", volumeIdOf(pv), node, "0", keyOf(pv)].concat(state);
  expect(rows).toEqual([
    rowOf(gone, "2Gi", "<none>", expect.stringMatching(/^Deleted, kept until 20/)),
    rowOf(used, "1Gi", keyOf(used.node), "Bound"),
  ]);
  expect(await list("--node", keyOf(used.node), "--no-headers")).toEqual([expect.stringContaining(keyOf(used.pv))]);
  expect(await list("-n", rig.tenant, "--class", rig.className)).toHaveLength(3);
  expect([await list("-n", "default"), await list("--class", "other")]).toEqual([[""], [""]]);
  expect((await report(rig, ["list"])).about(keyOf(gone.pv)).facts).toMatchObject({ claim: keyOf(gone.claim) });
  await rig.sim.start();
  await purge(rig, gone.pv);
});
