import { addMachine, requestAttachment, setNodeStatus } from "../support/machines.ts";
import { scenario } from "../support/scenario.ts";
import { until } from "../support/wait.ts";

const MARK = "stowage.internal/empty-for";

/** `attachOnce` resolves with the boot for which the disk was called new, and then detaches. */
async function stageDisk(stage) {
  const rig = await stage({ backend: "ovirt" });
  const { node } = await addMachine(rig);
  await setNodeStatus(rig, node, { nodeInfo: { bootID: "boot-1" } });
  const { pv } = await rig.provision();
  async function attachOnce() {
    const attachment = await rig.when(await requestAttachment(rig, pv, node), ({ status }) => status.attached);
    await rig.delete(attachment);
    await rig.gone(attachment);
    return attachment.status.attachmentMetadata?.["stowage.internal/new-on-boot"];
  }
  return { rig, pv, attachOnce };
}

scenario("only a new disk's first attachment says that it is new", async ({ stage, expect }) => {
  const { attachOnce } = await stageDisk(stage);
  expect([await attachOnce(), await attachOnce()]).toEqual(["boot-1", undefined]);
});

for (const [kind, mark] of [
  ["an import or an older PV, which has no mark", null],
  ["a restored copy, whose mark is another claim's", "0b0e7a0c-1111-4222-8333-444455556666"],
]) {
  scenario(`${kind} is not called new`, async ({ stage, expect }) => {
    const { rig, pv, attachOnce } = await stageDisk(stage);
    await rig.patch(pv, { metadata: { annotations: { [MARK]: mark } } });
    expect(await attachOnce()).toBeUndefined();
  });
}

scenario("a disk that a search found is not marked as empty", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  rig.sim.holdJobs();
  const claim = await rig.claim();
  await until("the disk", () => rig.sim.volumes().length === 1);
  await rig.stowage.kill();
  rig.sim.releaseJobs();
  await rig.start();
  expect((await rig.bound(claim)).metadata.annotations).not.toHaveProperty([MARK]);
});
