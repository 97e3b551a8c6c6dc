import { expect, test } from "vitest";
import { newCall } from "../calls.ts";
import { setUp } from "./setup.ts";

async function problemsOf({ backend, settings }, vms = []) {
  const checks = await backend.check(settings, newCall({ nodes: () => vms.map(({ id }) => ({ systemUuid: id })) }));
  return checks.filter(({ ok }) => !ok).map(({ subject, detail, fix }) => `${subject}: ${detail}. ${fix}`);
}

test("doctor names what the account of VMware's driver lacks, and where", async () => {
  const rig = await setUp();
  const { vcenter } = rig;
  const vms = [await vcenter.addVm({ name: "a" }), await vcenter.addVm({ name: "b" })];
  expect(await problemsOf(rig, vms)).toEqual([]);

  vms[1].lacks = ["RemoveDisk", "DiskExtend", "EditDevice"].map((name) => `VirtualMachine.Config.${name}`);
  vcenter.datastore("shared").lacks = ["Datastore.AllocateSpace"];
  expect(await problemsOf(rig, vms)).toEqual([
    "rights: the user may not allocate space on shared. Grant it Datastore.AllocateSpace there.",
    "rights: the user may not detach disks or grow attached disks or change attached disks on b. " +
      `Grant it ${vms[1].lacks.join(", ")} there.`,
  ]);
});

test("doctor does not take silence for a yes", async () => {
  expect(await problemsOf(await setUp({ username: "stowage" }))).toEqual([
    expect.stringMatching(/does not tell what stowage may do.*with its domain/),
  ]);
});
