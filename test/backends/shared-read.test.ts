import { expect, test } from "vitest";
import { SharedRead } from "../../src/backends/shared/shared-read.ts";
import { deferred, UNINTERRUPTED } from "../../src/base/async.ts";

test("a caller never gets the result of a read that began before it asked", async () => {
  const [begun, first, reads] = [deferred(), deferred(), []];
  const shared = new SharedRead(0, async (inputs) => {
    const number = reads.push([...inputs]);
    begun.resolve();
    await first.promise;
    return number;
  });
  const early = [shared.get("a", UNINTERRUPTED), shared.get("b", UNINTERRUPTED)];
  await begun.promise;
  const late = [shared.get("c", UNINTERRUPTED), shared.get("d", UNINTERRUPTED)];
  first.resolve();

  expect(await Promise.all([...early, ...late])).toEqual([1, 1, 2, 2]);
  expect(reads).toEqual([
    ["a", "b"],
    ["c", "d"],
  ]);
});
