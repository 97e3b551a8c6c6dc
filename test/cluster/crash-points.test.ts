// Every crash point of heketi-block, and a seeded sample of the others. CRASH_POINTS=all takes every one.
import { describe } from "vitest";
import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { crashEverywhere, operationsOf, sampleOf } from "../support/crash-operations.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";

// On the shared one, every other test's process would be sent each change of these hundreds of claims.
const cluster = useOwnControlPlane();

describe.concurrent.each(LIGHT_BACK_ENDS)("%s", (backend) => {
  for (const operation of operationsOf(backend)) {
    const title = `a successor finishes ${operation} after a crash`;
    const points = backend === "heketi-block" ? {} : sampleOf(8);
    scenario(title, (context) => crashEverywhere(cluster(), backend, operation, context, points), {
      timeout: 600_000,
    });
  }
});
