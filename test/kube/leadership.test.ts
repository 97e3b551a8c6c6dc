import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Leadership } from "../../src/kube/leadership.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("a term lapses with its shifts unless it is extended", () => {
  const leadership = new Leadership(performance.now() + 1_000);
  const leader = leadership.newContext();
  vi.advanceTimersByTime(999);
  leadership.extend(performance.now() + 1_000);
  vi.advanceTimersByTime(999);
  expect(leader.signal.aborted).toBe(false);

  vi.advanceTimersByTime(1);
  expect(leader.signal.aborted).toBe(true);
});

test("a process that wakes past its term may neither act nor extend it, though no timer has fired", () => {
  const leadership = new Leadership(performance.now() + 1_000);
  const leader = leadership.newContext();
  vi.spyOn(performance, "now").mockReturnValue(performance.now() + 1_000);

  expect(leader.assertHeld).toThrow("aborted");
  leadership.extend(performance.now() + 1_000);
  expect(leadership.held).toBe(false);
});
