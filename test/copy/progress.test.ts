import { expect, test } from "vitest";
import { describeProgress } from "../../src/operate/move/describe.ts";

test.each([
  [{ doing: "waiting" }, "waiting"],
  [{ doing: "comparing", bytes: 2 ** 20, bytesPerSecond: 2 ** 20 }, "comparing: 1 MiB at 1 MiB/s"],
  [
    { doing: "copying", bytes: 3 * 2 ** 29, bytesPerSecond: 2 ** 27, secondsLeft: 27.2 },
    "copying: 1.5 GiB at 128 MiB/s, about 28 s left",
  ],
  [
    { doing: "copying", bytes: 2 ** 30, bytesPerSecond: 2 ** 30, secondsLeft: 600 },
    "copying: 1.0 GiB at 1.0 GiB/s, about 10 min left",
  ],
])("%j reads as %s", (progress, words) => expect(describeProgress(progress)).toBe(words));
