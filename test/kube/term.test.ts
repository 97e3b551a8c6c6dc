import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Term } from "../../src/kube/term.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("a term lapses with its shifts unless it is extended", () => {
  const term = new Term(performance.now() + 1_000);
  const shift = term.shift();
  vi.advanceTimersByTime(999);
  term.extend(performance.now() + 1_000);
  vi.advanceTimersByTime(999);
  expect(shift.signal.aborted).toBe(false);

  vi.advanceTimersByTime(1);
  expect(shift.signal.aborted).toBe(true);
});

test("a process that wakes past its term may neither act nor extend it, though no timer has fired", () => {
  const term = new Term(performance.now() + 1_000);
  const shift = term.shift();
  vi.spyOn(performance, "now").mockReturnValue(performance.now() + 1_000);

  expect(shift.assertHeld).toThrow("aborted");
  term.extend(performance.now() + 1_000);
  expect(term.held).toBe(false);
});
