// The ConfigMap of endpoints is pruned, as a GitOps tool or a careless clean-up would.
import { destroyed } from "../support/backups.ts";
import { scenario } from "../support/scenario.ts";
import { report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

async function allowlistOf(rig) {
  const list = () => rig.api.list("ConfigMap", rig.namespace, "labelSelector=stowage.internal/name-hash");
  return { kind: "ConfigMap", ...(await until("the allowlist", async () => (await list())[0])) };
}

async function setRevoked(rig, revoked) {
  const allowlist = await allowlistOf(rig);
  const [[key, text]] = Object.entries(allowlist.data);
  await rig.patch(allowlist, { data: { [key]: JSON.stringify({ ...JSON.parse(text), revoked }) } });
  return key;
}

const LOSSES = {
  "the ConfigMap is deleted": (rig, allowlist) => rig.delete(allowlist),
  "its entry is dropped": (rig, allowlist, key) => rig.patch(allowlist, { data: { [key]: null } }),
  async "it is deleted while no controller runs"(rig, allowlist, key) {
    await rig.when(await rig.lease(), ({ metadata }) => metadata.annotations["stowage.internal/revoked"] === key);
    await rig.stowage.kill();
    await rig.delete(allowlist);
    // The tools keep to the revocation too.
    const requests = rig.sim.requests.length;
    await report(rig, ["audit"]);
    if (rig.sim.requests.length > requests) throw new Error("audit has called a revoked endpoint");
    await rig.start();
  },
};

for (const [loss, lose] of Object.entries(LOSSES)) {
  scenario(`a revocation holds when ${loss}`, async ({ stage, expect }) => {
    const rig = await stage();
    const { claim, pv } = await rig.provision();
    const key = await setRevoked(rig, true);
    await rig.delete(claim);
    await rig.event(pv, "VolumeFailedDelete", /is revoked/);

    await lose(rig, await allowlistOf(rig), key);
    await rig.event(await rig.lease(), "EndpointsRestored");
    expect(JSON.parse((await allowlistOf(rig)).data[key]).revoked).toBe(true);
    expect(destroyed(rig.sim)).toEqual([]);

    await setRevoked(rig, undefined);
    await rig.gone(pv);
    await rig.when(await rig.lease(), ({ metadata }) => !metadata.annotations["stowage.internal/revoked"]);
  });
}

scenario("the endpoint of a deleted class is written back, so its PVs can still go", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  await rig.api.delete("StorageClass", rig.className);
  const before = await allowlistOf(rig);
  await rig.delete(before);
  await rig.event(await rig.lease(), "EndpointsRestored", /written back as it was/);
  expect((await allowlistOf(rig)).data).toEqual(before.data);
  await rig.delete(claim);
  await rig.gone(pv);
});

scenario("with nothing left to write back, the PV says which address and Secret to name", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim, pv } = await rig.provision();
  await rig.stowage.kill();
  await rig.api.delete("StorageClass", rig.className);
  await rig.delete(await allowlistOf(rig));
  await rig.delete(claim);
  await rig.start();
  const { message } = await rig.event(pv, "VolumeFailedDelete", /is not recorded/);
  expect(message).toContain(`${rig.sim.url}, user admin, Secret ${rig.namespace}/credentials`);

  await rig.putClass();
  await rig.gone(pv);
});
