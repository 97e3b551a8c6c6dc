// A seeded sample of the crash points and of the chaos run. CRASH_POINTS=all and `npm run chaos` are the long forms.
import { describe, inject, test } from "vitest";
import { runChaos } from "../support/chaos/run.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { copyOperationsOf, crashEverywhere, operationsOf, sampleOf } from "../support/crash-operations.ts";
import { scenario } from "../support/scenario.ts";

describe("a successor finishes", () => {
  for (const operation of [...operationsOf("cinder"), ...copyOperationsOf("cinder")]) {
    const body = (context) => crashEverywhere(inject("cluster"), "cinder", operation, context, sampleOf(3));
    scenario(`${operation} after a crash`, body, { timeout: 1_800_000 });
  }
});

test("every invariant holds after a short chaos run", { timeout: 900_000 }, async ({ expect, onTestFinished }) => {
  const controlPlane = await startControlPlane();
  onTestFinished(controlPlane.stop);
  const { faults, claims, volumes } = await runChaos(controlPlane, {
    backend: "cinder",
    seed: 1,
    kills: 6,
    claims: 24,
  });
  expect([faults.SIGKILLs, claims.created, claims.deleted]).toEqual([6, 24, 24]);
  expect(volumes.deleted).toBeGreaterThan(0);
  expect(volumes.left).toBe(claims.retained + claims.foreign);
});
