// A seeded sample of the crash points of snapshots, restores and clones. CRASH_POINTS=all takes every one.
import { describe } from "vitest";
import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { copyOperationsOf, crashEverywhere, sampleOf } from "../support/crash-operations.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";

const cluster = useOwnControlPlane(startSnapshotController);

describe.concurrent.each(LIGHT_BACK_ENDS.filter((name) => copyOperationsOf(name).length > 0))("%s", (backend) => {
  for (const operation of copyOperationsOf(backend)) {
    const body = (context) => crashEverywhere(cluster(), backend, operation, context, sampleOf(4));
    scenario(`a successor finishes ${operation} after a crash`, body, { timeout: 900_000 });
  }
});
