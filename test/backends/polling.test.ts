import { expect, onTestFinished, test, vi } from "vitest";
import { nextPoll } from "../../src/backends/shared/polling.ts";
import { UNINTERRUPTED } from "../../src/base/async.ts";

vi.mock("node:timers/promises", () => ({ setTimeout: async (ms) => void vi.setSystemTime(Date.now() + ms) }));

test.each([
  [8_007, 400, 8_200],
  [8_150, 450, 8_200],
  [8_199, 450, 8_400],
  [8_007, 1_000, 8_400],
  [8_007, 60_000, 8_800],
])("at %i, a wait of %i ms sleeps until the shared tick %i", async (now, ageMs, tick) => {
  vi.setSystemTime(now);
  onTestFinished(() => void vi.useRealTimers());
  await nextPoll(ageMs, 1 / 2, UNINTERRUPTED);
  expect(Date.now()).toBe(tick);
});
