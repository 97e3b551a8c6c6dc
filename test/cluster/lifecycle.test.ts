import { describe } from "vitest";
import { BACK_ENDS } from "../support/back-ends.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";

describe.each(Object.keys(BACK_ENDS))("%s", (backend) => {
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
    await rig.event(claim, "Provisioning");
    await rig.event(claim, "ProvisioningSucceeded", new RegExp(pv.metadata.name));

    await rig.delete(claim);
    await rig.gone(pv);
    expect(rig.sim.volumes()).toEqual([]);
    expect(rig.stowage.lines.filter((line) => JSON.parse(line).level !== "info")).toEqual([]);
  });
});
