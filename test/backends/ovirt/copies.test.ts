// A disk, a clone and a restore are what and where their own request says.
import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { invalid } from "../../../src/base/failure.ts";
import { attach } from "../../../src/lifecycle/attachment.ts";
import { failureOf, newOwner, newSpec } from "../calls.ts";
import { job, setUp } from "./setup.ts";

const ABROAD = randomUUID();
const DOMAINS = [
  { name: "nfs", profiles: ["gold"] },
  { name: "other", profiles: ["gold", "silver"] },
  { name: "iscsi", storage: "iscsi" },
  { name: "gluster", storage: "glusterfs" },
  { name: "abroad", profiles: ["silver"], dataCenterId: ABROAD, availableGib: 99_000 },
];

async function stage() {
  const { engine, backend } = await setUp({ domains: DOMAINS });
  /** The steps that the lifecycle takes. Resolves with the volume, and the engine's own disk. */
  async function make(settings, fields) {
    const spec = newSpec({ isThin: true, ...settings }, fields);
    const volume = await backend.volumes.create(spec, job());
    if (spec.source) await backend.finishCopy(volume, spec, job());
    expect(await backend.describeMisfit(volume, spec, job())).toBeUndefined();
    const disk = engine.volumes().find(({ id }) => id === volume.id);
    return { volume, disk, source: { kind: "volume", ...volume } };
  }
  const domainOf = ({ disk }) => engine.domains.find(({ id }) => id === disk.domainId).name;
  return { engine, backend, make, domainOf };
}

test("a clone and a restore get the domain, profile and flags of their own class, not their source's", async () => {
  const { backend, make, domainOf } = await stage();
  const { volume, source } = await make({ domain: "nfs", discards: true }, { isShared: true });
  const snapshot = await backend.snapshots.create({ owner: newOwner(), source: volume }, job());
  for (const from of [source, { kind: "snapshot", ...snapshot }]) {
    const copy = await make({ domain: "other", profile: "gold", wipes: true }, { source: from });
    expect([domainOf(copy), copy.disk.profile.name]).toEqual(["other", "gold"]);
    expect(copy.disk).toMatchObject({ wipes: true, shareable: false, description: expect.not.stringContaining("+") });
    expect(await backend.volumes.find(copy.volume.owner, job({ isCopy: true, earlier: undefined }))).toHaveLength(1);

    const second = await make({ domain: "nfs", discards: true }, { source: copy.source });
    expect(second.disk).toMatchObject({ wipes: false, description: expect.stringMatching(/ \+discard$/) });
  }
});

test("a profile that several data centers have leads to the one of the source, the nodes or the class", async () => {
  const { engine, make, domainOf } = await stage();
  const [{ source }, { id }] = [await make({ domain: "nfs" }), engine.addVm()];
  const checkPlace = async (_, reach) => (JSON.stringify(reach).includes(ABROAD) ? invalid("abroad", "") : undefined);
  const places = [];
  for (const fields of [{}, { source }, { nodes: () => [{ systemUuid: id }] }, { checkPlace }])
    places.push(domainOf(await make({ profile: "silver" }, fields)));
  expect(places).toEqual(["abroad", "other", "other", "other"]);
});

test.each([
  ["nfs", { domain: "abroad" }, {}, /cannot copy it to abroad, in another data center/],
  ["nfs", { domain: "nfs", isThin: false }, {}, /asks for a thick disk, but .* is thin/],
  ["nfs", { domain: "nfs", profile: "silver" }, {}, /has no disk profile named "silver"/],
  ["nfs", { domain: "nfs" }, { checkPlace: async (subject) => invalid(subject, "") }, /a disk on storage domain nfs/],
  ["nfs", { domain: "iscsi" }, { isShared: true }, /would be qcow2.*ask for ReadWriteOnce/],
  ["iscsi", { domain: "nfs" }, { isShared: true }, /would be qcow2.*ask for ReadWriteOnce/],
  ["nfs", { domain: "gluster" }, { isShared: true }, /no disk of Gluster domain.*ask for ReadWriteOnce/],
])("a thin disk on %s is not copied to %j with %j", async (domain, settings, fields, cause) => {
  const { engine, make } = await stage();
  const { source } = await make({ domain });
  expect((await failureOf(make(settings, { source, ...fields }))).explanation).toMatch(cause);
  expect(engine.volumes()).toHaveLength(1);
});

test.each([
  [{ domain: "other" }, false, /is on storage domain nfs, and not on other/],
  [{ profile: "gold" }, false, /does not have the disk profile gold/],
  [{ profile: "silver" }, false, /does not have the disk profile silver/],
  [{ isThin: false }, false, /is thin, and not thick/],
  [{ wipes: true }, false, /not set to be wiped/],
  [{}, true, /not shareable/],
])("a plain disk does not fit %j, shared: %s", async (settings, isShared, difference) => {
  const { backend, make } = await stage();
  const { volume } = await make({ domain: "nfs" });
  const wanted = { settings: { isThin: true, ...settings }, isShared };
  expect(await backend.describeMisfit(volume, wanted, job())).toMatch(difference);
});

test("a copy for readers goes on several VMs, of which only the first may replay its journal", async () => {
  const { engine, backend, make } = await stage();
  const plain = await make({ domain: "nfs" });
  const shared = await make({ domain: "nfs" }, { source: plain.source, isShared: true });
  const [first, second, third] = [engine.addVm(), engine.addVm(), engine.addVm()];
  const plug = ({ volume }, vm, isShared = true) =>
    attach(backend.attacher, { volumeId: volume.id, machineId: vm.id, readOnly: false, isShared }, job());

  const contexts = await Promise.all([plug(shared, first), plug(shared, second)]);
  expect(contexts.map((context) => context["stowage.internal/journal"])).toEqual(["replay", "wait"]);
  expect(shared.disk.holders).toEqual([first.id, second.id]);
  expect((await failureOf(plug(shared, third, false))).code).toBe("InUse");
  await plug(plain, first);
  expect((await failureOf(plug(plain, second))).message).toMatch(/is not shareable/);
});

test("a snapshot never seems older than its data, even if its description has lost the time", async () => {
  const { engine, backend, make } = await stage();
  const [{ volume }, began] = [await make({ domain: "nfs" }), Date.now()];
  const { id } = await backend.snapshots.create({ owner: newOwner(), source: volume }, job());
  const [disk] = engine.snapshots();
  disk.description = disk.description.replace(/ .*/, " restored");
  expect((await backend.snapshots.get(id, job())).createdAt).toBeGreaterThanOrEqual(began);
});
