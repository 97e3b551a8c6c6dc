import { test } from "vitest";
import { credentialsOf, OTHER_POLICY, POLICY, startVcenter } from "../../support/vsphere/simulator.ts";
import { modifierSuite, modifying } from "../modifier-suite.ts";
import { open } from "./setup.ts";

async function stage({ onTestFinished, expect }, datastore = "fast") {
  const vcenter = await startVcenter();
  onTestFinished(async () => {
    await vcenter.close();
    expect([vcenter.malformed, vcenter.failedTasks()]).toEqual([[], []]);
  });
  const { backend, create, attach } = open(credentialsOf(vcenter), { datastore });
  const volume = await create();
  return {
    vcenter,
    backend,
    volume,
    values: [POLICY.name, OTHER_POLICY.name],
    valueOf: () => [POLICY, OTHER_POLICY].find(({ id }) => id === vcenter.volumes()[0].policy)?.name,
    attach: async () => attach(volume, await vcenter.addVm()),
    sent: () => vcenter.requests.filter(({ text }) => /Policy_Task|<operation>edit</.test(text)).length,
  };
}

modifierSuite(stage);

test("a policy that the disk's datastore does not satisfy is refused", async (context) => {
  const staged = await stage(context, "shared");
  const { code, explanation } = await modifying(staged).refusal(POLICY.name);
  context.expect([code, staged.sent()]).toEqual(["InvalidInput", 0]);
  context.expect(explanation).toMatch(/datastore shared does not satisfy.*node affinity.*suits fast\./);
});

test("a change that is lost without a fault is noticed", async (context) => {
  const staged = await stage(context);
  staged.vcenter.volumes()[0].keepsPolicy = true;
  const { refusal, outcome } = modifying(staged);
  context.expect((await refusal(POLICY.name)).message).toMatch(/accepted storage policy .* does not show it there/);
  context.expect(outcome()).toBe("known");
});
