import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Limiter } from "../../src/backends/shared/limiter.ts";

const { signal } = new AbortController();
const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);
const states = (jobs) => jobs.map(({ state }) => state).join(" ");

function join(limiter, ...lanes) {
  return lanes.map((lane) => {
    const permit = limiter.join(lane);
    const job = { state: "waiting", ahead: permit.ahead, release: permit.release };
    void permit.take(signal).then(() => (job.state = "holding"));
    return job;
  });
}

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

test("the next job gets a slot when one comes free, and not before", async () => {
  const jobs = join(new Limiter(1), "create", "create", "create");
  expect(jobs.map(({ ahead }) => ahead)).toEqual([0, 1, 2]);
  await pass(5_000);
  expect(states(jobs)).toBe("holding waiting waiting");
  jobs[0].release();
  jobs[0].release();
  await pass();
  expect(states(jobs.slice(1))).toBe("holding waiting");
});

test("a job that leaves the queue takes no slot", async () => {
  const jobs = join(new Limiter(1), "create", "create", "create");
  await pass();
  jobs[1].release();
  jobs[0].release();
  await pass();
  expect(states(jobs.slice(1))).toBe("waiting holding");
});

test("a delete does not wait behind all the creates", async () => {
  const jobs = join(new Limiter(1), "create", "create", "create", "create", "delete");
  for (const job of jobs.slice(0, 2)) {
    await pass();
    job.release();
  }
  await pass();
  expect(states(jobs.slice(2))).toBe("waiting waiting holding");
});

test("the limit drops when the back end is busy, never to nothing, and creeps back", async () => {
  const limiter = new Limiter(3);
  const jobs = join(limiter, "create", "create", "create");
  await pass();
  const limits = [];
  for (const step of [...Array(3).fill(() => limiter.shrink()), ...jobs.map(({ release }) => release)]) {
    step();
    limits.push(limiter.limit);
  }
  expect(limits).toEqual([2, 1, 1, 2, 3, 3]);
});

test("deletes that failed before get two slots at most", async () => {
  const jobs = join(new Limiter(8), "retry", "retry", "retry", "delete", "create");
  await pass();
  expect(states(jobs)).toBe("holding holding waiting holding holding");
});

test("stuck deletes hold back other deletes, but no creates", async () => {
  const limiter = new Limiter(2);
  join(limiter, "delete", "delete");
  await pass(4_000);
  const jobs = join(limiter, "delete", "create", "create");
  await pass();
  expect(states(jobs)).toBe("waiting holding holding");
});

test("a slow create gives up its slot where the back end asks for that", async () => {
  const jobs = join(new Limiter(1, 30_000), "create", "create");
  await pass(29_000);
  expect(states(jobs)).toBe("holding waiting");
  await pass(1_000);
  expect(states(jobs)).toBe("holding holding");
});
