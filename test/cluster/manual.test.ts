// The manual's commands that need no pod. The pod tests follow the other walkthroughs.
import { expect, inject, onTestFinished, test } from "vitest";
import { read } from "../shipping/tools.ts";
import { startHeketi } from "../support/heketi/simulator.ts";
import { volumeIdOf } from "../support/rig.ts";
import { followWalkthrough, heketiReader } from "../support/walkthrough.ts";

const recipe = (heading) =>
  new RegExp(`^## ${heading}\\n[^]*?\`\`\`sh\\n([^\`]+)`, "m").exec(read("docs/operations.md"))[1];

test("the heketi-block walkthrough binds its claim, and the recipes rebind its PV and import its volume", async () => {
  const sim = await startHeketi();
  onTestFinished(() => sim.stop());
  const reader = { backend: "heketi-block", sim, ...heketiReader(sim) };
  const { rig, claim, pv } = await followWalkthrough(inject("cluster"), reader);
  onTestFinished(rig.close);
  expect(pv.spec.iscsi.secretRef.namespace).toBe(rig.namespace);

  await rig.patch(pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
  await rig.api.delete("Pod", `${rig.tenant}/hello`);
  await rig.delete(claim);
  await rig.when(pv, ({ status }) => status.phase === "Released");
  const command = recipe("Rebinding a Released PV").replace("PV", pv.metadata.name).replace("shop", rig.tenant);
  expect(await rig.shell(command)).toMatchObject({ code: 0 });
  const rebound = await rig.bound(await rig.claim({ name: "db", volumeName: pv.metadata.name }));
  expect(rebound.metadata.uid).toBe(pv.metadata.uid);

  await rig.api.delete("PersistentVolumeClaim", `${rig.tenant}/db`);
  await rig.delete(pv);
  await rig.gone(pv);
  const own = { VOLUME: volumeIdOf(pv), CLASS: rig.className, "shop/db": `${rig.tenant}/db` };
  const [, ...args] = recipe("Importing a volume").trim().split(" ");
  expect(await rig.cli(args.map((word) => own[word] ?? word))).toMatchObject({ code: 0 });
  const imported = await rig.bound(await rig.api.get("PersistentVolumeClaim", own["shop/db"]));
  expect(imported.spec.iscsi).toMatchObject({ iqn: pv.spec.iscsi.iqn, fsType: "ext4" });
  expect(sim.volumes()).toHaveLength(1);
});
