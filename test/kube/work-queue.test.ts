import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { deferred } from "../../src/base/async.ts";
import { REST, WorkQueue } from "../../src/kube/work-queue.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const RETRY = { next: "retry", atLeastMs: 0 };
const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);

/** A queue whose runs last until the test ends them. */
function manualQueue() {
  const runs = [];
  const queue = new WorkQueue((key, task) => {
    const { promise, resolve } = deferred();
    runs.push({ key, task, end: (result = REST) => (resolve(result), pass()) });
    return promise;
  });
  return { queue, runs };
}

/** The waits between the runs of a key that always gives this result. */
async function gapsOf(result, count) {
  const times = [];
  new WorkQueue(async () => (times.push(Date.now()) > count ? REST : result)).touch("a");
  await pass(3_600_000 * 2);
  return times.slice(1).map((time, index) => time - times[index]);
}

test("keys run side by side, and changes during a run fold into one more", async () => {
  const { queue, runs } = manualQueue();
  for (const key of ["a", "b", "a", "a"]) queue.touch(key);
  await pass();
  expect(runs.map(({ key }) => key)).toEqual(["a", "b"]);

  await runs[0].end();
  await runs[2].end();
  expect(runs.map(({ key }) => key)).toEqual(["a", "b", "a"]);
  expect([queue.has("a"), queue.has("b"), queue.depth]).toEqual([false, true, 1]);
});

test("a recheck comes at its time, or at the next change", async () => {
  const { queue, runs } = manualQueue();
  queue.touch("a");
  await pass();
  await runs[0].end({ next: "recheck", afterMs: 1_000 });
  await pass(999);
  expect(runs).toHaveLength(1);
  await pass(1);
  await runs[1].end({ next: "recheck", afterMs: 1_000 });

  queue.touch("a");
  await pass();
  await runs[2].end();
  await pass(60_000);
  expect(runs).toHaveLength(3);
});

test("retries double from a quarter of a second to 15 s, and never give up", async () => {
  const gaps = await gapsOf(RETRY, 40);

  expect(gaps).toHaveLength(40);
  gaps.forEach((gap, index) => {
    const most = Math.min(15_000, 250 * 2 ** index);
    expect(gap).toBeGreaterThanOrEqual(Math.floor(0.75 * most));
    expect(gap).toBeLessThanOrEqual(most);
  });
});

test.each([
  [10_000, 80_000],
  [60_000, 300_000],
])("a failure that asks for %i ms waits that long at least, and %i ms at most", async (atLeastMs, mostMs) => {
  const gaps = await gapsOf({ next: "retry", atLeastMs }, 10);

  expect(gaps[0]).toBe(atLeastMs);
  expect(gaps.at(-1)).toBeGreaterThanOrEqual(0.75 * mostMs - 1);
  expect(Math.max(...gaps)).toBeLessThanOrEqual(mostMs);
});

test("only a wake cuts a back-off short, and it forgets the failures", async () => {
  const { queue, runs } = manualQueue();
  queue.touch("a");
  await pass();
  queue.touch("a");
  await runs[0].end(RETRY);
  queue.touch("a");
  await pass(100);
  expect(runs).toHaveLength(1);
  await pass(150);
  await runs[1].end(RETRY);

  queue.wake("a");
  await pass();
  expect(runs.map(({ task }) => task.failures)).toEqual([0, 1, 0]);
});

test("a wake interrupts a run, and the next starts at once even after a failure", async () => {
  const { queue, runs } = manualQueue();
  queue.touch("a");
  await pass();
  queue.wake("a");
  queue.touch("a");
  expect(runs[0].task.interrupt.aborted).toBe(true);

  await runs[0].end(RETRY);
  expect(runs[1].task.interrupt.aborted).toBe(false);
});

test("a topic wakes the keys that named it in their last run", async () => {
  const { queue, runs } = manualQueue();
  for (const key of ["a", "b"]) queue.touch(key);
  await pass();
  for (const run of runs) {
    run.task.dependsOn(`secret of ${run.key}`);
    await run.end(RETRY);
  }

  queue.wakeDependents("secret of b");
  await pass();
  await runs[2].end(RETRY);
  queue.wakeDependents("secret of b");
  await pass();
  expect(runs.map(({ key }) => key)).toEqual(["a", "b", "b"]);
});

test("stopping interrupts the runs, waits for them, and starts no more", async () => {
  const { queue, runs } = manualQueue();
  for (const key of ["running", "backing off"]) queue.touch(key);
  await pass();
  await runs[1].end(RETRY);

  const stopped = vi.fn();
  void queue.stop().then(stopped);
  queue.wake("new");
  await pass(60_000);
  expect(runs[0].task.interrupt.aborted).toBe(true);
  expect(stopped).not.toHaveBeenCalled();

  await runs[0].end(RETRY);
  await pass(60_000);
  expect(stopped).toHaveBeenCalled();
  expect(runs).toHaveLength(2);
});

test.each([
  [true, 1],
  [false, 2],
])("a wake during a wait whose firmness is %s leaves %d runs", async (isFirm, early) => {
  let runs = 0;
  const queue = new WorkQueue(async () => (++runs > 1 ? REST : { next: "retry", atLeastMs: 3_000, isFirm }));
  queue.touch("key");
  await pass(1_000);
  queue.wake("key");
  await pass(1_900);
  expect(runs).toBe(early);
  await pass(200);
  expect(runs).toBe(2);
});
