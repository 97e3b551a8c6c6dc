import { afterEach, describe, expect, test, vi } from "vitest";
import { onSharedTicks, Pending, waitFor } from "../../src/backends/shared/polling.ts";
import { Failure } from "../../src/base/failure.ts";
import { newCall } from "./calls.ts";

vi.mock("node:timers/promises", () => ({ setTimeout: async (ms) => void vi.setSystemTime(Date.now() + ms) }));
afterEach(() => vi.useRealTimers());

test.each([
  [8_007, 400, 8_200],
  [8_150, 450, 8_200],
  [8_199, 450, 8_400],
  [8_007, 1_000, 8_400],
  [8_007, 60_000, 8_800],
])("at %i, a wait of %i ms sleeps until the shared tick %i", (now, ageMs, tick) => {
  vi.setSystemTime(now);
  expect(now + onSharedTicks(1 / 2)(1, ageMs)).toBe(tick);
});

describe("a wait", () => {
  const timing = { gapMs: () => 100, quietMs: 200, warnAfterMs: 500, limitMs: 1_000 };
  const stuck = new Failure("Busy", "stuck", { fix: "Repair it." });
  const pending = (count, ...how) => Array(count).fill(new Pending(...how));

  test.each([
    ["that is short says nothing", pending(2, "a", stuck), [], "done"],
    ["says each state once", [...pending(4, "a", stuck), ...pending(2, "b", stuck)], ["a", "b"], "done"],
    ["says nothing after its warning", [...pending(8, "a", stuck), ...pending(2, "b", stuck)], ["a", stuck], "done"],
    ["warns at once of a state that is already old", pending(4, "a", stuck, 600), [stuck], "done"],
    ["fails at its limit", pending(12, "a", stuck), ["a", stuck], stuck],
    ["with no failure to give has no limit", pending(50, "a"), ["a"], "done"],
  ])("%s", async (_, polls, said, end) => {
    vi.setSystemTime(0);
    const call = newCall();
    expect(await waitFor(call, timing, async (index) => polls[index] ?? "done").catch((error) => error)).toBe(end);
    expect(call.said).toEqual(said.map((one) => one.explanation ?? one));
  });
});
