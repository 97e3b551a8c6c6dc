import { beforeAll, inject } from "vitest";
import { releasedCommand, SECOND_RELEASE } from "../support/released.ts";
import { scenario } from "../support/scenario.ts";
import { upgradeFrom } from "../support/upgrade-suite.ts";

beforeAll(() => void releasedCommand(SECOND_RELEASE));

scenario(
  "a rolling upgrade takes over all that the second release made or had begun",
  (context) => upgradeFrom(SECOND_RELEASE, inject("cluster"), "cinder", context),
  { timeout: 900_000 },
);
