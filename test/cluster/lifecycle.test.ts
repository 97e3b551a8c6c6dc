import { describe } from "vitest";
import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";

describe.concurrent.each(LIGHT_BACK_ENDS)("%s", (backend) => {
  scenario("a claim gets one volume, and deleting the claim removes it", async ({ stage, expect }) => {
    const rig = await stage({ backend });
    const { claim, pv } = await rig.provision({ size: "2Gi" });

    expect(pv.metadata.name).toBe(`pvc-${claim.metadata.uid}`);
    expect(pv.metadata.annotations).toMatchObject({
      "pv.kubernetes.io/provisioned-by": rig.name,
      "stowage.internal/format": "1",
    });
    expect(pv.spec.capacity.storage).toBe("2Gi");
    expect(rig.sim.volumes().map(({ id }) => id)).toEqual([volumeIdOf(pv)]);
    await rig.event(claim, "ProvisioningSucceeded", new RegExp(pv.metadata.name));

    await rig.delete(claim);
    await rig.gone(pv);
    expect(rig.sim.volumes()).toEqual([]);
    expect(rig.stowage.lines.filter((line) => JSON.parse(line).level !== "info")).toEqual([]);
    const { time } = JSON.parse(rig.stowage.lines[0]);
    expect(time).toBe(new Date(time).toISOString());
  });
});

scenario(
  "a block PV lists every portal, and keeps its CHAP Secret in the storage namespace",
  async ({ stage, expect }) => {
    const rig = await stage();
    const { claim, pv } = await rig.provision({ name: "data.0" });
    const { targetPortal, portals, secretRef, ...iscsi } = pv.spec.iscsi;

    expect([targetPortal, ...portals].toSorted()).toEqual(rig.sim.hosts);
    expect(iscsi).toMatchObject({ lun: 0, fsType: "xfs", chapAuthSession: true });
    expect(secretRef.namespace).toBe(rig.namespace);
    const secret = await rig.api.get("Secret", `${secretRef.namespace}/${secretRef.name}`);
    expect(secret.type).toBe("kubernetes.io/iscsi-chap");
    expect(rig.sim.secrets()).toContain(atob(secret.data["node.session.auth.password"]));
    expect(rig.sim.volumes()[0].name).toMatch(
      new RegExp(`^blockvol_${rig.tenant}_data.0_[0-9a-f]{8}_${claim.metadata.uid}$`),
    );

    await rig.delete({ kind: "Secret", ...secret });
    await rig.event(pv, "ChapSecretRebuilt");
    expect((await rig.reread({ kind: "Secret", ...secret })).data).toEqual(secret.data);
  },
);

scenario("without CHAP there is no Secret, and hacount sets the number of portals", async ({ stage, expect }) => {
  const rig = await stage({
    storageClass: { parameters: { ChapAuthEnabled: "False", HACount: " 2 ", fsType: "ext4" } },
  });
  const { pv } = await rig.provision();

  expect(pv.spec.iscsi).toMatchObject({ fsType: "ext4", portals: [expect.any(String)] });
  expect(pv.spec.iscsi.secretRef).toBeUndefined();
  expect(await rig.api.list("Secret", rig.namespace, "fieldSelector=type=kubernetes.io/iscsi-chap")).toEqual([]);
});

scenario(
  "file volumes are shared CSI PVs whose group ids are not reused after a restart",
  async ({ stage, expect }) => {
    const rig = await stage({
      backend: "heketi-file",
      storageClass: { parameters: { gidMin: "5000", gidMax: "5004" } },
    });
    const gidOf = ({ pv }) => Number(pv.metadata.annotations["pv.beta.kubernetes.io/gid"]);
    const provision = () => rig.provision({ accessModes: ["ReadWriteMany"] });
    const before = await Promise.all([provision(), provision(), provision()]);
    await rig.stowage.kill();
    await rig.start();
    const all = [...before, ...(await Promise.all([provision(), provision()]))];

    expect(all.map(gidOf).toSorted()).toEqual([5000, 5001, 5002, 5003, 5004]);
    expect(all.map(gidOf)).toEqual(all.map(({ pv }) => rig.sim.volumes().find(({ id }) => id === volumeIdOf(pv)).gid));
    expect(all[0].pv.spec.csi).toMatchObject({
      driver: rig.name.replace("/", "."),
      volumeHandle: volumeIdOf(all[0].pv),
    });
    expect(all[0].pv.spec.glusterfs).toBeUndefined();

    const extra = await rig.claim();
    await rig.event(extra, "ProvisioningFailed", /every group id from 5000 to 5004 is in use.*gidMax/);
    await rig.delete(all[0].claim);
    expect(gidOf({ pv: await rig.bound(extra) })).toBe(gidOf(all[0]));
  },
);

scenario("100 claims at once stay within Heketi's eight jobs, and each binds once", async ({ stage, expect }) => {
  const rig = await stage({ simulator: { jobMs: 50 } });
  const claims = await Promise.all(Array.from({ length: 100 }, () => rig.claim()));
  for (const claim of claims) await rig.bound(claim);

  expect(rig.sim.volumes()).toHaveLength(100);
  expect(rig.sim.mostInFlight()).toBeGreaterThan(1);
  expect(rig.sim.requests.filter(({ status }) => status === 429)).toEqual([]);
});

scenario("the probes and metrics show a leader and a ready standby", async ({ stage, expect }) => {
  const rig = await stage();
  const leader = rig.stowage;
  await rig.provision();
  const standby = await rig.start({ POD_NAME: "stowage-1" });

  expect((await standby.http("/healthz")).status).toBe(200);
  expect([await leader.metric("stowage_leader"), await standby.metric("stowage_leader")]).toEqual([1, 0]);
  expect(await leader.metric('stowage_step_duration_seconds_count{step="create"}')).toBe(1);
  expect(await leader.metric("stowage_backend_request_duration_seconds_count")).toBeGreaterThan(2);
  expect(await standby.stop()).toBe(0);
});
