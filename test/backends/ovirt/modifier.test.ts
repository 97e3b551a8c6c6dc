import { test } from "vitest";
import { createConnector } from "../../../src/backends/ovirt/connector.ts";
import { startEngine } from "../../support/ovirt/simulator.ts";
import { modifierSuite, modifying } from "../modifier-suite.ts";
import { job, specOf } from "./setup.ts";

const domains = [
  { name: "nfs", profiles: ["gold", "silver"] },
  { name: "far", profiles: ["gold", "bronze"] },
];

async function stage({ onTestFinished }) {
  const engine = await startEngine({ domains });
  onTestFinished(() => engine.stop());
  const backend = createConnector({ observe() {} }).open({}, engine.credentials);
  const volume = await backend.volumes.create(specOf(), job());
  return {
    engine,
    backend,
    volume,
    values: ["gold", "silver"],
    valueOf: () => engine.volumes()[0].profile.name,
    attach: () => backend.attacher.attach(volume.id, engine.addVm().id, job()),
    sent: () => engine.requests.filter(({ method }) => method === "PUT").length,
  };
}

modifierSuite(stage);

test("a profile that only another domain has is refused", async (context) => {
  const { code, message } = await modifying(await stage(context)).refusal("bronze");
  context.expect(code).toBe("InvalidInput");
  context.expect(message).toMatch(/domain nfs has no disk profile named "bronze", and Stowage moves no disk/);
});

test("an update that fails without a word is noticed", async (context) => {
  const staged = await stage(context);
  staged.engine.failNextGrow();
  const { refusal, run, outcome } = modifying(staged);
  context.expect((await refusal("gold")).message).toMatch(/accepted profile gold .* still has its old one/);
  context.expect(outcome()).toBe("known");
  await run("gold");
  context.expect(staged.valueOf()).toBe("gold");
});
