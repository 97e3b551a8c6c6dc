// VolumeAttributesClasses. What each back end does with one is in its modifier.test.ts, and the crashes in crash-points.
import { addAttributesClass, askForAttributes, whenModified } from "../support/attributes.ts";
import { volumeConditions } from "../support/claim-conditions.ts";
import { plant, runImport } from "../support/existing-volumes.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { fromClaim } from "../support/snapshots.ts";
import { report } from "../support/tools.ts";

const OVIRT = { backend: "ovirt", simulator: { domains: [{ name: "nfs", profiles: ["gold", "silver"] }] } };
const profileOf = ({ sim }, pv) => sim.volumes().find(({ id }) => id === volumeIdOf(pv)).profile.name;
const conditionsOf = (claim) => Object.fromEntries(volumeConditions(claim).map((one) => [one.type, one]));
const whenAt = (rig, claim, status, name, test = () => true) =>
  rig.when(claim, (latest) => {
    const { status: now, targetVolumeAttributesClassName: target } = latest.status.modifyVolumeStatus ?? {};
    return now === status && target === name && test(latest);
  });

scenario("a new claim and its clone each get their class, which may come later", async ({ stage, expect }) => {
  const rig = await stage(OVIRT);
  const gold = unique("gold");
  const claim = await rig.claim({ volumeAttributesClassName: gold });
  await rig.event(claim, "ProvisioningFailed", /VolumeAttributesClass gold-\w+ does not exist/);
  await addAttributesClass(rig, { diskProfileName: "gold" }, gold);
  const pv = await rig.bound(claim);
  await whenModified(rig, claim, gold);
  expect([pv.spec.volumeAttributesClassName, profileOf(rig, pv)]).toEqual([gold, "gold"]);
  expect(rig.sim.requests.filter(({ method }) => method === "PUT")).toEqual([]);

  const silver = await addAttributesClass(rig, { diskProfileName: "silver" });
  const clone = await rig.provision({ ...fromClaim(claim), volumeAttributesClassName: silver });
  expect([clone.pv.spec.volumeAttributesClassName, profileOf(rig, clone.pv)]).toEqual([silver, "silver"]);

  const tin = await addAttributesClass(rig, { diskProfileName: "tin" });
  rig.expected.pending.push(await rig.claim({ volumeAttributesClassName: tin }));
  const { message } = await rig.event(rig.expected.pending[0], "ProvisioningFailed", /no disk profile named "tin"/);
  expect(message).toContain(`comes from VolumeAttributesClass ${tin}`);
  expect(message).not.toContain("recreate the StorageClass");
});

scenario("a bound claim goes through Kubernetes' own statuses", async ({ stage, expect }) => {
  const rig = await stage(OVIRT);
  const { claim, pv } = await rig.provision();

  const tin = await addAttributesClass(rig, { diskProfileName: "tin" });
  await askForAttributes(rig, claim, tin);
  const { ModifyingVolume, ModifyVolumeError } = conditionsOf(await whenAt(rig, claim, "Infeasible", tin));
  expect([ModifyingVolume.status, ModifyVolumeError.reason]).toEqual(["True", "InvalidArgument"]);
  await rig.event(claim, "VolumeModifyFailed", /no disk profile named "tin".*name another in the claim/);
  const { problems } = await report(rig, ["explain", `${rig.tenant}/${claim.metadata.name}`]);
  expect(problems).toMatchObject([{ code: "back-end", detail: expect.stringContaining('named "tin"') }]);

  await askForAttributes(rig, claim, null);
  expect(conditionsOf(await whenModified(rig, claim, undefined))).toEqual({});
  await rig.event(claim, "VolumeModifyCanceled");

  const gold = unique("gold");
  await askForAttributes(rig, claim, gold);
  expect(conditionsOf(await whenAt(rig, claim, "Pending", gold))).toEqual({});
  rig.sim.holdJobs();
  await addAttributesClass(rig, { diskProfileName: "gold" }, gold);
  expect(Object.keys(conditionsOf(await whenAt(rig, claim, "InProgress", gold)))).toEqual(["ModifyingVolume"]);
  await rig.event(claim, "VolumeModify", new RegExp(gold));
  rig.sim.releaseJobs();
  expect(conditionsOf(await whenModified(rig, claim, gold))).toEqual({});
  await rig.event(claim, "VolumeModifySuccessful");
  const { metadata, spec } = await rig.reread(pv);
  expect([spec.volumeAttributesClassName, profileOf(rig, pv)]).toEqual([gold, "gold"]);
  expect(metadata.annotations).not.toHaveProperty(["stowage.internal/modification"]);

  // The engine reports an update that has failed as done.
  const silver = await addAttributesClass(rig, { diskProfileName: "silver" });
  rig.sim.failNextGrow();
  await askForAttributes(rig, claim, silver);
  const failed = await whenAt(rig, claim, "InProgress", silver, (latest) => conditionsOf(latest).ModifyVolumeError);
  expect(conditionsOf(failed).ModifyVolumeError.message).toContain("still has its old one");
  expect(failed.status.currentVolumeAttributesClassName).toBe(gold);
  await whenModified(rig, claim, silver);
  expect(profileOf(rig, pv)).toBe("silver");
});

scenario("a claim that grows and changes its class in one edit gets both", async ({ stage, expect }) => {
  const rig = await stage(OVIRT);
  const { claim, pv } = await rig.provision();
  const volumeAttributesClassName = await addAttributesClass(rig, { diskProfileName: "gold" });
  await rig.patch(claim, { spec: { volumeAttributesClassName, resources: { requests: { storage: "2Gi" } } } });
  await whenModified(rig, claim, volumeAttributesClassName);
  await rig.when(claim, (latest) => Object.keys(conditionsOf(latest)).join() === "FileSystemResizePending");
  expect([profileOf(rig, pv), (await rig.reread(pv)).spec.capacity.storage]).toEqual(["gold", "2Gi"]);
});

scenario("a volume that is imported for a claim gets that claim's class", async ({ stage, expect }) => {
  const rig = await stage(OVIRT);
  const volume = await plant(rig, "theirs");
  const gold = unique("gold");
  const claim = await rig.claim({ volumeAttributesClassName: gold });
  await rig.event(claim, "ProvisioningFailed", /does not exist/);
  await runImport(rig, volume.id, claim.metadata.name, "--apply");
  const pv = await rig.bound(claim);
  await whenAt(rig, claim, "Pending", gold);
  await addAttributesClass(rig, { diskProfileName: "gold" }, gold);
  await whenModified(rig, claim, gold);
  expect(profileOf(rig, pv)).toBe("gold");
});

scenario("a replica that may not read the classes is ready, and serves every other claim", async ({ stage }) => {
  const isReleased = (resource) => !/^volume(attributes|group)/.test(resource);
  const released = (rule) => ({ ...rule, resources: rule.resources.filter(isReleased) });
  const rbac = (objects) =>
    objects.map((one) => ({ ...one, rules: one.rules?.map(released).filter(({ resources }) => resources.length > 0) }));
  const rig = await stage({ ...OVIRT, rbac });
  const { claim } = await rig.provision();
  const gold = await addAttributesClass(rig, { diskProfileName: "gold" });
  await askForAttributes(rig, claim, gold);
  await whenAt(rig, claim, "Pending", gold);
  await rig.event(claim, "VolumeModifyFailed", /missing permission to list volumeattributesclasses/);
  await rig.provision();
});
