// Claims and the operator's tools, with the real control plane and the built controller.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { inject } from "vitest";
import { parseAllDocuments } from "yaml";
import { deferred } from "../../src/base/async.ts";
import { ROOT } from "../support/build.ts";
import { PATIENCE } from "../support/openstack/servers.ts";
import { cloudConf } from "../support/openstack/project.ts";
import { ownershipSuite } from "../support/ownership-suite.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { keyOf, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { asController, report } from "../support/tools.ts";
import { until } from "../support/wait.ts";
import { disturbNext } from "./setup.ts";

const ids = async ({ sim }) => (await sim.volumes()).map(({ id }) => id);

scenario("the example binds once its address and credential are filled in", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder", secret: false, storageClass: false });
  const { id, secret } = await rig.sim.applicationCredential();
  const example = readFileSync(join(ROOT, "manifests/examples/cinder.yaml"), "utf8")
    .replaceAll("gluster.org/glusterblock", rig.name)
    .replace(/(?<=namespace: )stowage$/gim, rig.namespace)
    .replace("namespace: default", `namespace: ${rig.tenant}`)
    .replace(/https:.*/, `${rig.sim.url}/identity/v3`)
    .replace("replace-with-the-id", id)
    .replace("replace-with-the-secret", secret);
  const [, , claim] = await Promise.all(parseAllDocuments(example).map((object) => rig.api.create(object.toJS())));
  const pv = await rig.bound(claim, PATIENCE);
  expect(await ids(rig)).toEqual([volumeIdOf(pv)]);
});

scenario("a claim binds only once its volume is available, and is told each cause meanwhile", async (context) => {
  const { stage, expect } = context;
  const rig = await stage({ backend: "cinder" });
  const { sim } = rig;
  await sim.setQuota({ gigabytes: 1 });
  const claim = await rig.claim({ size: "1500Mi" });
  await rig.event(claim, "ProvisioningFailed", /uses 0 of 1000 volumes and 0 of 1 GiB/, PATIENCE);

  sim.fault("create", "fail");
  await sim.setQuota({ gigabytes: 10 });
  await rig.event(claim, "ProvisioningFailed", /Driver failed to create the volume/, PATIENCE);
  expect(JSON.stringify((await report(rig, ["explain", keyOf(claim)])).problems)).toContain("Driver failed");

  const proceed = sim.fault("create", "hang");
  await rig.event(claim, "ProvisioningFailed", /has been creating/, PATIENCE);
  expect((await rig.reread(claim)).status.phase).toBe("Pending");
  proceed();
  const pv = await rig.bound(claim, PATIENCE);
  expect(pv.spec).toMatchObject({ capacity: { storage: "2Gi" }, csi: { fsType: "ext4" } });
  expect(await sim.volumes()).toMatchObject([{ id: pv.spec.csi.volumeHandle, status: "available" }]);
});

scenario(
  "a create that lands after its claim got another volume is removed, and a copy is not",
  async ({ stage, expect }) => {
    const rig = await deployProxied(inject("cluster"), { backend: "cinder" }, stage);
    const arrival = deferred();
    disturbNext(rig.storage, "create", { drop: "in-transit", before: () => arrival.promise });
    const pv = await rig.bound(await rig.claim(), PATIENCE);
    // A backup tool's clone has all of the original's metadata, and must outlast the search for the late volume.
    const { metadata } = await rig.sim.volume(volumeIdOf(pv));
    const clone = await rig.sim.plant({ name: "nightly-1", source_volid: volumeIdOf(pv), metadata });
    arrival.resolve();
    await until("the late volume to go", () => rig.sim.history.some(({ event }) => event === "deleted"), PATIENCE);
    await until("Cinder to finish", async () => (await ids(rig)).length === 2, PATIENCE);
    expect((await ids(rig)).toSorted()).toEqual([volumeIdOf(pv), clone.id].toSorted());
    expect((await report(rig, ["audit"])).about(clone.id)).toMatchObject({ code: "copy", status: "ok" });
    rig.expected.retained.push(clone.id);
  },
);

scenario("a rotated credential needs no restart, and another project's proves no volume gone", async (context) => {
  const { stage, expect } = context;
  const [rig, other] = await Promise.all([stage({ backend: "cinder" }), stage({ backend: "cinder", start: false })]);
  const { claim, pv } = await rig.provision();
  await rig.putSecret({ data: { "cloud.conf": cloudConf(other.sim) } });
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete", /Secret leads to/, PATIENCE);
  expect(await ids(rig)).toEqual([volumeIdOf(pv)]);

  const { id, secret } = await rig.sim.applicationCredential();
  const auth = {
    auth_url: `${rig.sim.url}/identity`,
    application_credential_id: id,
    application_credential_secret: secret,
  };
  await rig.putSecret({ data: { "clouds.yaml": JSON.stringify({ clouds: { openstack: { auth } } }) } });
  await rig.gone(pv, PATIENCE);
  expect([await ids(rig), rig.processes.length]).toEqual([[], 1]);
});

scenario("doctor, explain and audit see Cinder as it is", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder" });
  const [live, kept, theirs] = await Promise.all([rig.provision(), rig.provision(), rig.sim.plant()]);
  const detailsOf = ({ entries }) => entries.map(({ detail }) => detail).join("\n");
  const healthy = await report(rig, ["doctor"], asController(rig));
  expect(detailsOf(healthy)).toMatch(/API version 3\.51[^]*API version 2\.84[^]*uses 3 of 1000 volumes/);
  expect(detailsOf(await report(rig, ["explain", keyOf(live.claim)]))).toContain(volumeIdOf(live.pv));

  await rig.patch(kept.pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
  await rig.delete(kept.claim);
  await rig.gone(kept.claim);
  await rig.delete(kept.pv);
  await rig.gone(kept.pv);
  const audit = await report(rig, ["audit"]);
  const codes = [volumeIdOf(live.pv), volumeIdOf(kept.pv), theirs.id].map((id) => audit.about(id).code);
  expect(codes).toEqual(["ours", "retained", "unknown"]);
  const removal = await report(rig, ["audit", "--remove", theirs.id, "--remove", volumeIdOf(kept.pv)]);
  expect(removal.entries.filter(({ group }) => group === "Removal")).toMatchObject([
    { code: "refused" },
    { code: "removed" },
  ]);
  expect((await ids(rig)).toSorted()).toEqual([volumeIdOf(live.pv), theirs.id].toSorted());

  await rig.putClass({ parameters: { type: "ssd" } });
  expect((await report(rig, ["doctor"])).problems).toContainEqual(
    expect.objectContaining({ fix: expect.stringMatching(/type to one of: .*fast/) }),
  );
});

ownershipSuite("cinder");
