import { test } from "vitest";
import { modifierSuite, modifying } from "../backends/modifier-suite.ts";
import { unique } from "../support/rig.ts";
import { addPrivateType, is, setUp } from "./setup.ts";

async function stage(context) {
  const { project, proxy, backend, create, attach } = await setUp(context);
  const volume = await create();
  return {
    project,
    backend,
    volume,
    values: ["fast", "__DEFAULT__"],
    valueOf: async () => (await project.volume(volume.id)).volume_type,
    attach: async () => attach(volume, await project.addVm({ name: unique("vm") })),
    sent: () => proxy.calls.filter((call) => is("expand")(call) && call.body.includes("os-retype")).length,
    addType: (specs) => addPrivateType(project, specs),
  };
}

modifierSuite(stage);

test.concurrent("a retype that the scheduler drops is noticed, and a move is never asked for", async (context) => {
  const { expect } = context;
  const staged = await stage(context);
  const { refusal, outcome } = modifying(staged);
  const elsewhere = await refusal(await staged.addType({ "RESKEY:availability_zones": "az2" }));
  expect(elsewhere).toMatchObject({ code: "InvalidInput", message: expect.stringMatching(/leave zone az1/) });
  expect((await refusal("fast", true)).message).toMatch(/cannot be attached to several servers/);
  expect(staged.sent()).toBe(0);

  const { explanation } = await refusal(await staged.addType({ volume_backend_name: "other" }));
  expect(explanation).toMatch(/accepted the retype .* but left it as __DEFAULT__.*--retype-policy on-demand/);
  expect([outcome(), staged.sent()]).toEqual(["known", 1]);
  expect(await staged.project.volume(staged.volume.id)).toMatchObject({ status: "available" });
});
