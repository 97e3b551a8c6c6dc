import { describe, inject } from "vitest";
import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { crashEverywhere, operationsOf } from "../support/crash-operations.ts";
import { scenario } from "../support/scenario.ts";

describe.concurrent.each(LIGHT_BACK_ENDS)("%s", (backend) => {
  for (const operation of operationsOf(backend)) {
    const title = `a successor finishes ${operation} after a crash at any of its calls`;
    scenario(title, (context) => crashEverywhere(inject("cluster"), backend, operation, context), { timeout: 600_000 });
  }
});
