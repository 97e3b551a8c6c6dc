// The order in which changes take their turn and their locks, on a back end that ends each job when it is told to.
import { randomUUID } from "node:crypto";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Limiter } from "../../src/backends/shared/limiter.ts";
import { Outcomes } from "../../src/lifecycle/attempt.ts";
import { ensure } from "../../src/lifecycle/ensure.ts";
import { expand } from "../../src/lifecycle/expand.ts";
import { withVolumeLock } from "../../src/lifecycle/locks.ts";
import { removeVolume } from "../../src/lifecycle/remove.ts";
import { newCall, newOwner } from "../backends/calls.ts";

const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);
beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

function setUp(slots) {
  const [begun, endings, id] = [[], [], randomUUID()];
  const job = (name) => (begun.push(name), new Promise((resolve) => endings.push(() => resolve({ id: name }))));
  const volumes = { create: job, remove: () => job("delete") };
  const backend = {
    queue: new Limiter(slots),
    ready: async () => {},
    volumes,
    // As on vSphere, a volume is also known by its path.
    attacher: { aliasesOf: async (name) => [name.endsWith(".vmdk") ? name.slice(0, -5) : `${name}.vmdk`] },
    expander: { expand: () => job("grow") },
  };
  const attempts = () => new Outcomes().store("", undefined, async () => {});
  return {
    begun,
    volume: { kind: "volume", id },
    endOldest: () => (endings.shift()(), pass()),
    create: (name, reads) =>
      ensure(backend, volumes, attempts(), newCall({ owner: newOwner(), spec: () => name, reads })),
    grow: () => expand(backend, { id }, 1, attempts(), newCall()),
    remove: (which = id) => removeVolume(backend, { id: which }, newCall({ prove: async () => {} })),
    detach: (name = id) => withVolumeLock(backend, { id: name }, newCall(), async () => void begun.push("detach")),
  };
}

test("deletes that wait before their proof hold up no create", async () => {
  const { begun, create, remove } = setUp(2);
  for (const id of ["a", "b"]) void remove(id);
  await pass();
  void create("create");
  await pass(2_000);
  expect(begun).toEqual(["delete", "delete", "create"]);
});

test.each([
  ["snapshot", ({ create, volume }) => create("snapshot", volume)],
  ["expansion", ({ grow }) => grow()],
  ["delete", ({ remove }) => remove()],
])("a queued %s does not hold up its volume's detach", async (_, queue) => {
  const rig = setUp(1);
  for (const start of [() => rig.create("create"), () => queue(rig), rig.detach]) {
    void start();
    await pass();
  }
  expect(rig.begun).toEqual(["create", "detach"]);
});

test.each([
  ["snapshot", ({ create, volume }) => create("snapshot", volume)],
  ["grow", ({ grow }) => grow()],
  ["delete", ({ remove }) => remove()],
])("a running %s holds up a detach that names the volume by its path", async (name, start) => {
  const rig = setUp(8);
  void start(rig);
  await pass();
  void rig.detach(`${rig.volume.id}.vmdk`);
  await pass();
  expect(rig.begun).toEqual([name]);
  await rig.endOldest();
  expect(rig.begun).toEqual([name, "detach"]);
});

test("a detach waits for one copy of its volume at most, and for no restore", async () => {
  const { begun, volume, create, detach, endOldest } = setUp(8);
  for (const name of ["first", "second", "third"]) void create(name, volume);
  await pass();
  void create("restore", { kind: "snapshot", id: "snapshot", sourceId: volume.id });
  await pass();
  void detach();
  await endOldest();
  expect(begun).toEqual(["first", "restore", "detach", "second"]);
});
