// Disk profiles, discard and wipe after delete, from a class's parameters to what the engine holds.
import { expect, test } from "vitest";
import { parseClass } from "../../../src/backends/class-config.ts";
import { failureOf, newSpec } from "../calls.ts";
import { job, newType, setUp } from "./setup.ts";

const DOMAINS = [
  { name: "small", availableGib: 100, profiles: ["gold", "silver"] },
  { name: "large", availableGib: 200, profiles: ["gold"] },
  { name: "resting", availableGib: 300, profiles: ["gold", "idle"], status: "maintenance" },
  { name: "ailing", availableGib: 400, profiles: ["gold"], externalStatus: "error" },
  { name: "san", storage: "iscsi" },
  { name: "old-san", storage: "fcp", supportsDiscard: false, profiles: ["silver"] },
  { name: "wiping-san", storage: "iscsi", wipes: true },
];

async function stage() {
  const { engine, backend, sent } = await setUp({ domains: DOMAINS });
  const settingsOf = (parameters) => parseClass([newType()], parameters, "storage").settings;
  async function create(parameters, more) {
    const { id } = await backend.volumes.create(newSpec(settingsOf(parameters), more), job());
    return engine.volumes().find((disk) => disk.id === id);
  }
  async function attach(disk) {
    const vm = engine.addVm();
    await backend.attacher.attach(disk.id, vm.id, job());
    return disk.attachments.get(vm.id);
  }
  const domainOf = (disk) => engine.domains.find(({ id }) => id === disk.domainId);
  return { create, attach, domainOf, sent, check: (parameters) => backend.check(settingsOf(parameters), job()) };
}

test.each([
  [{ diskProfileName: "gold", storageDomainSelectionPolicy: "leastUsed" }, "large", "gold"],
  [{ DiskProfileName: ' "Gold"\n', storageDomainName: "small" }, "small", "gold"],
  [{ diskProfileName: "silver" }, "old-san", "silver"],
  [{ diskProfileName: "silver", discard: "true" }, "small", "silver"],
  [{ storageDomainName: "small" }, "small", "small"],
])("%j makes a disk on %s with profile %s", async (parameters, domain, profile) => {
  const { create, domainOf, check } = await stage();
  const disk = await create(parameters);
  expect([domainOf(disk).name, disk.profile.name]).toEqual([domain, profile]);
  expect(await check(parameters)).toContainEqual({
    subject: "storage domain",
    ok: true,
    detail: `${domain} is active`,
  });
});

test.each([
  [{ diskProfileName: "bronze" }, /no disk profile named "bronze".*one of: ailing, gold, idle/],
  [
    { diskProfileName: "silver", storageDomainName: "large" },
    /domain large has no disk profile.*one of: gold, large\./,
  ],
  [{ diskProfileName: "idle" }, /active and healthy \(resting\)/],
  [{ storageDomainName: "old-san", discard: "true" }, /does not support discard/],
  [{ storageDomainName: "san", discard: "true", wipeAfterDelete: "true" }, /cannot both/],
  [{ storageDomainName: "wiping-san", discard: "true" }, /set wipeAfterDelete to "false"/],
])("%j makes no disk, and doctor says the same", async (parameters, words) => {
  const { create, check, sent } = await stage();
  const { message, explanation } = await failureOf(() => create(parameters));
  expect(explanation).toMatch(words);
  expect(sent("POST")).toEqual([]);
  expect((await check(parameters)).filter(({ ok }) => !ok)).toMatchObject([{ detail: message }]);
});

test.each([
  [{ storageDomainName: "san" }, false, false],
  [{ storageDomainName: "san", discard: "Yes" }, true, false],
  [{ storageDomainName: "san", wipeAfterDelete: "true" }, false, true],
  [{ storageDomainName: "small", discard: "true", wipeAfterDelete: "true" }, true, true],
  [{ storageDomainName: "wiping-san" }, false, true],
  [{ storageDomainName: "wiping-san", discard: "true", wipeAfterDelete: "false" }, true, false],
])("with %j, discard is %s and wipe is %s, however long the claim's name", async (parameters, discards, wipes) => {
  const { create, attach } = await stage();
  const disk = await create(parameters, { claim: `a +discard ${"n".repeat(500)}` });
  expect([(await attach(disk)).discards ?? false, disk.wipes]).toEqual([discards, wipes]);
});

test("when the storage stops supporting discard, the advice leads to an attached disk", async () => {
  const { create, attach, domainOf } = await stage();
  const disk = await create({ storageDomainName: "san", discard: "true" });
  domainOf(disk).supportsDiscard = false;
  expect((await failureOf(() => attach(disk))).fix).toContain("Remove +discard from the disk's description");
  disk.description = disk.description.replace("+discard", "");
  expect(await attach(disk)).toMatchObject({ active: true });
});
