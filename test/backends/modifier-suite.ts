// What every back end with a modifier must do, through the lifecycle. `stage(context)` resolves with `backend`, a new
// `volume`, `values` (two that it can take), `valueOf()` (the server's own word), `attach()`, and `sent()` (a count).
import { test } from "vitest";
import { Outcomes } from "../../src/lifecycle/attempt.ts";
import { modify } from "../../src/lifecycle/modify.ts";
import { failureOf, newCall } from "./calls.ts";

/** `written` has the attempts that were put on record, and `outcome()` what is known of the last. */
export function modifying({ backend, volume }, earlier?) {
  const written = [];
  const attempts = new Outcomes().store(volume.id, earlier, async (attempt) => void written.push(attempt));
  const run = (value, isShared = false) => modify(backend, volume, { value, isShared }, attempts, newCall());
  const refusal = (...wanted) => failureOf(run(...wanted));
  return { run, refusal, written, outcome: () => attempts.latest().outcome };
}

export function modifierSuite(stage) {
  test.concurrent("a volume is changed once, detached and attached, and keeps its size", async (context) => {
    const { expect } = context;
    const staged = await stage(context);
    const { backend, volume, values, valueOf, sent } = staged;
    const { run, written } = modifying(staged);
    await run(values[0]);
    expect(await valueOf()).toBe(values[0]);
    await staged.attach();
    await modifying(staged).run(values[1]);
    expect(await valueOf()).toBe(values[1]);
    await modifying(staged).run(values[1]);
    expect([written.length, sent()]).toEqual([1, 2]);
    expect(await backend.volumes.get(volume.id, newCall())).toMatchObject({ bytes: volume.bytes });
  });

  test.concurrent("a value that the back end lacks is refused before anything is recorded", async (context) => {
    const staged = await stage(context);
    const { refusal, written, outcome } = modifying(staged, { deadline: 0 });
    const { code, explanation } = await refusal("tin");
    context.expect(explanation).toMatch(/"tin".*one of: /);
    context.expect([code, written, staged.sent(), outcome()]).toEqual(["InvalidInput", [], 0, "known"]);
  });

  test.concurrent("a request that arrives late does not undo the change after it", async (context) => {
    const staged = await stage(context);
    const { backend, volume, values, valueOf } = staged;
    const late = await backend.modifier.plan(volume, { value: values[0], isShared: false }, newCall());
    await modifying(staged).run(values[1]);
    const sentBefore = staged.sent();
    // The successor has to go on until the request's time in transit is over, though the volume is as wanted now.
    const successor = modifying(staged, { deadline: Date.now() + 2_000 }).run(values[1]);
    await late.send(newCall({ deadline: Infinity }));
    await successor;
    context.expect([await valueOf(), staged.sent() - sentBefore]).toEqual([values[1], 2]);
  });
}
