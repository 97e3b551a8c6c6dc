import { expect, onTestFinished, test, vi } from "vitest";
import { freePort } from "./support/ports.ts";

test("a port on which nothing listens yet, or any more, is not given to another test", async () => {
  const draw = Math.random();
  const random = vi.spyOn(Math, "random").mockReturnValueOnce(draw).mockReturnValueOnce(draw);
  onTestFinished(() => random.mockRestore());
  expect(await freePort()).not.toBe(await freePort());
});
