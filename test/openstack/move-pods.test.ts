import { test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { heketiBehind } from "../support/csi-backends.ts";
import { startGuest } from "../support/openstack/guest.ts";
import { PATIENCE } from "../support/openstack/servers.ts";
import { move } from "../support/played-moves.ts";
import { cleanUp, REAL_IMAGE, runPlugin, startMoveCluster, startWriter } from "../support/real-moves.ts";
import { deploy, keyOf } from "../support/rig.ts";

const title = "a StatefulSet moves from real Gluster to real Cinder, and loses no record";
test.skipIf(skipUnlessRoot)(title, { timeout: 900_000 }, async ({ expect, onTestFinished }) => {
  const cleanUps = [];
  onTestFinished(cleanUp(cleanUps), 120_000);
  const { box, server, nodeVariables, stop } = await startGuest();
  cleanUps.push(stop);
  const [heketi, { info, kubelets }] = await Promise.all([heketiBehind(box), startMoveCluster([box], cleanUps)]);
  const old = await deploy(info, { backend: "heketi-file", sim: heketi.server });
  const rig = await deploy(info, { backend: "cinder", sim: server, tenant: old.tenant });
  cleanUps.push(heketi.stop, old.close, rig.close);
  await Promise.all([runPlugin(old, kubelets[0]), runPlugin(rig, kubelets[0], nodeVariables)]);

  // This user may write only through the group that Heketi gave the volume.
  await box.shell('mkdir -m 777 "$0/records"', box.folder);
  const pod = { securityContext: { runAsUser: 1000, runAsGroup: 1000 } };
  const writer = await startWriter(old, `${box.folder}/records`, { pod, template: { accessModes: ["ReadWriteMany"] } });
  expect(await writer.goesOn(expect)).toMatch(/fuse|UNKNOWN/);
  const pv = await old.bound(writer.claim);

  const args = [keyOf(writer.claim), "--to", rig.className, ...REAL_IMAGE, "--apply"];
  expect((await move(rig, ...args)).problems).toMatchObject([{ code: "modes" }]);
  expect((await move(rig, ...args, "--access-mode", "RWO")).result).toMatchObject({ code: "moved" });
  expect(await writer.goesOn(expect)).toMatch(/ext|xfs/);

  await move(rig, keyOf(writer.claim), "--finish", "--apply");
  await old.gone(pv);
  expect(await heketi.gluster.volumes()).toEqual([]);
  const newPV = await rig.bound(writer.claim);
  await Promise.all([writer.workload, writer.claim].map(rig.delete));
  await rig.gone(newPV, PATIENCE);
  expect(await server.volumes()).toEqual([]);
});
