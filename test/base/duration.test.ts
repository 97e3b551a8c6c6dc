import { expect, test } from "vitest";
import { parseKeepSeconds } from "../../src/config/keep-time.ts";

test.each([
  ["0", 0],
  ["72h", 259_200],
  [" 72H\n", 259_200],
  ["3 days", 259_200],
  ["1h30m", 5_400],
  ["1h 30min", 5_400],
  ["1.5h", 5_400],
  ["2w", 1_209_600],
  ["0s", 0],
])("%j is %d seconds", (typed, seconds) => expect(parseKeepSeconds(typed)).toBe(seconds));

test.each(["72", "-1h", "h", "1 month", "1mo", "500ms", "1y", "1,5h", "3651d", "true", ""])("%j is refused", (typed) =>
  expect(parseKeepSeconds(typed)).toBeUndefined(),
);
