import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { deferred } from "../../src/base/async.ts";
import { Traffic } from "../../src/kube/priority.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);

/** Requests that last until the test ends them. `later` stands for what is deferred. */
function send(traffic, lane, count = 1, signal = undefined) {
  return Array.from({ length: count }, () => {
    const { promise, resolve, reject } = deferred();
    const request = { sent: false, end: () => (resolve(), pass()), fail: (error) => (reject(error), pass()) };
    const start = () => ((request.sent = true), promise);
    if (lane === "later") traffic.defer(() => (request.outcome = start().catch((error) => error)));
    else request.outcome = traffic.run(lane, signal, start).catch((error) => error);
    return request;
  });
}
const sent = (requests) => requests.filter((request) => request.sent).length;

test.each([
  ["work", 16],
  ["notice", 4],
  ["later", 2],
])("the %s lane carries %i at once, in order of arrival, however each ends", async (lane, width) => {
  const requests = send(new Traffic(), lane, width + 3);
  await pass(100);
  expect(sent(requests)).toBe(width);

  await requests[0].end();
  await requests[1].fail(new Error("refused"));
  expect(requests.slice(width).map((request) => request.sent)).toEqual([true, true, false]);
  expect(await requests[1].outcome).toEqual(new Error("refused"));
});

test("a backlog of work holds up neither the Lease nor a warning", async () => {
  const traffic = new Traffic();
  send(traffic, "work", 100);
  const urgent = [...send(traffic, "lease", 20), ...send(traffic, "notice")];
  await pass();

  expect(sent(urgent)).toBe(21);
});

test("what can wait lets a lone claim bind first, and is not held up by light work", async () => {
  const traffic = new Traffic();
  const [, [later]] = [send(traffic, "work"), send(traffic, "later")];
  await pass(40);
  expect(later.sent).toBe(false);

  await pass(40);
  expect(later.sent).toBe(true);
});

/** The PV controller binds one claim at each interval, for five seconds. Returns a chore deferred meanwhile. */
async function whileBinding(traffic, intervalMs) {
  let chore;
  for (let step = 0; step < 5_000 / intervalMs; step++) {
    traffic.setBinderBacklog(1_000 - step);
    if (step === 20) [chore] = send(traffic, "later");
    await pass(intervalMs);
  }
  return chore;
}

test.each([
  ["has caught up", (traffic) => (traffic.setBinderBacklog(0), pass(50))],
  ["has stalled", () => pass(1_050)],
])("what can wait goes only once a brisk PV controller %s", async (_, end) => {
  const traffic = new Traffic();
  const later = await whileBinding(traffic, 20);
  expect(later.sent).toBe(false);

  await end(traffic);
  expect(later.sent).toBe(true);
});

test("it does not wait for a PV controller that its own rate limit holds back", async () => {
  expect((await whileBinding(new Traffic(), 200)).sent).toBe(true);
});

test("endless work defers it for five minutes at most", async () => {
  const traffic = new Traffic();
  send(traffic, "work", 16);
  const [later] = send(traffic, "later");
  await pass(299_900);
  expect(later.sent).toBe(false);

  await pass(200);
  expect(later.sent).toBe(true);
});

test("a request that is called off while it waits is never sent, and frees no place", async () => {
  const traffic = new Traffic();
  const callOff = new AbortController();
  const running = send(traffic, "notice", 4);
  const [[unwanted], waiting] = [send(traffic, "notice", 1, callOff.signal), send(traffic, "notice", 2)];
  callOff.abort("no longer leader");
  expect(await unwanted.outcome).toBe("no longer leader");
  await pass();
  expect(sent(waiting)).toBe(0);

  await running[0].end();
  expect([unwanted.sent, sent(waiting)]).toEqual([false, 1]);
});
