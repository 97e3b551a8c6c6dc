import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Limiter } from "../../src/backends/limiter.ts";

const { signal } = new AbortController();
const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);
const states = (jobs) => jobs.map(({ state }) => state).join(" ");

function join(limiter, ...lanes) {
  return lanes.map((lane) => {
    const permit = limiter.join(lane);
    const job = { state: "waiting", ahead: permit.ahead, release: permit.release };
    void permit.near(signal).then(async () => {
      job.state = "near";
      await permit.take(signal);
      job.state = "holding";
    });
    return job;
  });
}

/** Slots that have seen one job of a second. */
async function seasoned(ceiling) {
  const limiter = new Limiter(ceiling);
  const [job] = join(limiter, "create");
  await pass(1_000);
  job.release();
  return limiter;
}

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

test("the next job is called shortly before a slot comes free, and holds it only then", async () => {
  const jobs = join(await seasoned(1), "create", "create", "create");
  expect(jobs.map(({ ahead }) => ahead)).toEqual([0, 1, 2]);
  await pass(800);
  expect(states(jobs)).toBe("holding waiting waiting");
  await pass(100);
  expect(states(jobs)).toBe("holding near waiting");
  jobs[0].release();
  jobs[0].release();
  await pass();
  expect(states(jobs.slice(1))).toBe("holding waiting");
});

test("a job that leaves the queue takes no slot", async () => {
  const jobs = join(await seasoned(1), "create", "create", "create");
  await pass();
  jobs[1].release();
  jobs[0].release();
  await pass();
  expect(states(jobs.slice(1))).toBe("waiting holding");
});

test("a delete does not wait behind all the creates", async () => {
  const jobs = join(await seasoned(1), "create", "create", "create", "create", "delete");
  for (const job of jobs.slice(0, 2)) {
    await pass();
    job.release();
  }
  await pass();
  expect(states(jobs.slice(2))).toBe("waiting waiting holding");
});

test("the limit drops when the back end is busy, never to nothing, and creeps back", async () => {
  const limiter = await seasoned(3);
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
  const jobs = join(await seasoned(8), "retry", "retry", "retry", "delete", "create");
  await pass();
  expect(states(jobs)).toBe("holding holding waiting holding holding");
});

test("stuck deletes hold back other deletes, but no creates", async () => {
  const limiter = await seasoned(2);
  join(limiter, "delete", "delete");
  await pass(4_000);
  const jobs = join(limiter, "delete", "create", "create");
  await pass();
  expect(states(jobs)).toBe("waiting holding holding");
});
