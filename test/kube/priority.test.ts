import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { deferred } from "../../src/base/async.ts";
import { RequestPriority } from "../../src/kube/priority.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);

/** Requests that last until the test ends them. `later` stands for what is deferred. */
function send(priority, lane, count = 1, signal = undefined) {
  return Array.from({ length: count }, () => {
    const { promise, resolve, reject } = deferred();
    const request = { sent: false, end: () => (resolve(), pass()), fail: (error) => (reject(error), pass()) };
    const start = () => ((request.sent = true), promise);
    if (lane === "later") priority.defer(() => (request.outcome = start().catch((error) => error)));
    else request.outcome = priority.run(lane, signal, start).catch((error) => error);
    return request;
  });
}
const sent = (requests) => requests.filter((request) => request.sent).length;

test.each([
  ["work", 16],
  ["notice", 4],
  ["later", 16],
])("the %s lane carries %i at once, in order of arrival, however each ends", async (lane, width) => {
  const requests = send(new RequestPriority(), lane, width + 3);
  await pass(100);
  expect(sent(requests)).toBe(width);

  await requests[0].end();
  await requests[1].fail(new Error("refused"));
  expect(requests.slice(width).map((request) => request.sent)).toEqual([true, true, false]);
  expect(await requests[1].outcome).toEqual(new Error("refused"));
});

test("a backlog of work holds up neither the Lease nor a warning", async () => {
  const priority = new RequestPriority();
  send(priority, "work", 100);
  const urgent = [...send(priority, "lease", 20), ...send(priority, "notice")];
  await pass();

  expect(sent(urgent)).toBe(21);
});

test("a deferred write lets a lone claim bind first", async () => {
  const [later] = send(new RequestPriority(), "later");
  await pass(40);
  expect(later.sent).toBe(false);

  await pass(40);
  expect(later.sent).toBe(true);
});

test("it yields to work, and goes in the first lull after that has ended", async () => {
  const priority = new RequestPriority();
  const [[work], [later]] = [send(priority, "work"), send(priority, "later")];
  await pass(2_000);
  expect(later.sent).toBe(false);

  await work.end();
  await pass(25);
  expect(later.sent).toBe(false);

  await pass(50);
  expect(later.sent).toBe(true);
});

test("it waits while Kubernetes is still binding a burst, though no work is in flight", async () => {
  const [priority, writes] = [new RequestPriority(), []];
  for (let bound = 0; bound < 20; bound++) {
    writes.push(...send(priority, "later"));
    await pass(30);
  }
  expect(sent(writes)).toBe(0);

  await pass(50);
  expect(sent(writes)).toBe(16);
});

test("endless work defers it for half of the promised ten seconds", async () => {
  const priority = new RequestPriority();
  send(priority, "work", 100);
  const [later] = send(priority, "later");
  await pass(4_900);
  expect(later.sent).toBe(false);

  await pass(200);
  expect(later.sent).toBe(true);
});

test("a request that is called off while it waits is never sent, and frees no place", async () => {
  const priority = new RequestPriority();
  const callOff = new AbortController();
  const running = send(priority, "notice", 4);
  const [[unwanted], waiting] = [send(priority, "notice", 1, callOff.signal), send(priority, "notice", 2)];
  callOff.abort("no longer leader");
  expect(await unwanted.outcome).toBe("no longer leader");
  await pass();
  expect(sent(waiting)).toBe(0);

  await running[0].end();
  expect([unwanted.sent, sent(waiting)]).toEqual([false, 1]);
});
