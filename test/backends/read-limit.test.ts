import { expect, onTestFinished, test } from "vitest";
import { HttpClient } from "../../src/backends/shared/http.ts";
import { deferred } from "../../src/base/async.ts";
import { startHeketi } from "../support/heketi/simulator.ts";
import { until } from "../support/wait.ts";

test("at most 32 reads run at once, and a change does not queue behind them", async () => {
  const sim = await startHeketi();
  onTestFinished(() => sim.stop());
  const client = new HttpClient({ product: "Heketi", origin: sim.url, observe() {} });
  const send = (method, signal) => client.send({ method, path: "/hello", operation: "hello", headers: {}, signal });
  const gate = deferred();
  sim.inject({ method: "GET", count: Infinity, arriveAfter: gate.promise });
  const callOff = new AbortController();

  const reads = Array.from({ length: 100 }, (_, index) => send("GET", index === 50 ? callOff.signal : undefined));
  await until("the first reads", () => sim.requests.length >= 32);
  callOff.abort(new Error("called off"));
  await expect(reads.splice(50, 1)[0]).rejects.toThrow("called off");
  expect((await send("POST")).status).toBe(200);
  expect(sim.requests).toHaveLength(33);

  gate.resolve();
  expect((await Promise.all(reads)).map(({ status }) => status)).toEqual(Array(99).fill(200));
});
