// Every crash point of heketi-block, and a seeded sample of the others. CRASH_POINTS=all takes every one.
import { describe, inject } from "vitest";
import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { crashEverywhere, operationsOf, sampleOf } from "../support/crash-operations.ts";
import { scenario } from "../support/scenario.ts";

describe.concurrent.each(LIGHT_BACK_ENDS)("%s", (backend) => {
  for (const operation of operationsOf(backend)) {
    const title = `a successor finishes ${operation} after a crash`;
    const points = backend === "heketi-block" ? {} : sampleOf(8);
    scenario(title, (context) => crashEverywhere(inject("cluster"), backend, operation, context, points), {
      timeout: 600_000,
    });
  }
});
