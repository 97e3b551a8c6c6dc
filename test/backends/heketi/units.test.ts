import fc from "fast-check";
import { expect, test } from "vitest";
import { ownerOf, volumeName } from "../../../src/backends/heketi/names.ts";
import { Pacing } from "../../../src/backends/heketi/pacing.ts";

test("any text gives a legal name that fits and keeps its owner", () => {
  const text = fc.string({ unit: "binary", maxLength: 300, size: "max" });
  const property = fc.property(text, text, text, fc.uuid(), fc.nat(), (prefix, namespace, claim, uid, variant) => {
    const owner = { tag: "0a1b2c3d", uid };
    const name = volumeName(prefix, { namespace, claim, owner }, 96, variant);
    expect(name).toMatch(/^\w[\w-]{0,95}$/);
    expect(ownerOf(name)).toEqual(owner);
  });
  fc.assert(property, { seed: 1 });
});

test("every way to cut the readable parts is used before a name repeats", () => {
  const spec = { namespace: "shop", claim: "db", owner: { tag: "0a1b2c3d", uid: "0" } };
  const names = Array.from({ length: 3 * 4 * 2 }, (_, variant) => volumeName("vol", spec, 96, variant));
  expect(names.slice(0, 3)).toEqual(["vol_shop_db", "vol_shop_d", "vol_sho_db"].map((start) => `${start}_0a1b2c3d_0`));
  expect(new Set(names).size).toBe(names.length);
});

/** Follows a job on paper. */
function follow(pacing, durationMs) {
  for (let polls = 0, ageMs = 0; ; polls++) {
    const earlierMs = ageMs;
    ageMs += Math.max(polls > 0 ? 1 : 0, pacing.gapMs(ageMs, polls));
    if (ageMs < durationMs) continue;
    pacing.record((earlierMs + ageMs) / 2);
    return { polls: polls + 1, lateMs: ageMs - durationMs };
  }
}

test.each([
  { before: 0, now: 500, polls: 12, lateMs: 6 },
  { before: 5_000, now: 500, polls: 12, lateMs: 6 },
  { before: 500, now: 0, polls: 1, lateMs: 0 },
  { before: 500, now: 60_000, polls: 80, lateMs: 1_000 },
])("polling adapts when jobs go from $before to $now ms", ({ before, now, polls, lateMs }) => {
  const pacing = new Pacing();
  for (const durationMs of [...Array(10).fill(before), ...Array(30).fill(now)]) follow(pacing, durationMs);
  const last = follow(pacing, now);
  expect(last.polls).toBeLessThanOrEqual(polls);
  expect(last.lateMs).toBeLessThanOrEqual(lateMs);
});
