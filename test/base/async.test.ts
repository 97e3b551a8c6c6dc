import { setImmediate } from "node:timers/promises";
import pLimit from "p-limit";
import { expect, test, vi } from "vitest";
import { deferred, inTurn } from "../../src/base/async.ts";

test("a call that is called off in the queue leaves at once, and its work never starts", async () => {
  const [limit, ahead, cancel, work] = [pLimit(1), deferred(), new AbortController(), vi.fn()];
  void limit(() => ahead.promise);
  const waiting = inTurn(limit, cancel.signal, work);
  cancel.abort(new Error("called off"));
  await expect(waiting).rejects.toThrow("called off");

  ahead.resolve();
  expect(await inTurn(limit, undefined, async () => "next")).toBe("next");
  await expect(inTurn(pLimit(1), cancel.signal, work)).rejects.toThrow("called off");
  expect(work).not.toHaveBeenCalled();
});

test.each([
  ["at once", 2],
  ["after a wait", 1],
])("work that began %s is awaited to its end, though it is called off", async (_, width) => {
  const [limit, work, cancel] = [pLimit(width), deferred(), new AbortController()];
  void limit(() => setImmediate());
  const begun = deferred();
  const result = inTurn(limit, cancel.signal, () => (begun.resolve(), work.promise));
  await begun.promise;
  cancel.abort();
  await setImmediate();
  work.resolve("done");

  expect(await result).toBe("done");
});
