// A sample of Kubernetes' external storage suite. `npm run conformance` runs all of it.
import { test } from "vitest";
import { newFolder } from "../shipping/tools.ts";
import { commitId } from "../support/build.ts";
import { randomStream } from "../support/chaos/random.ts";
import { skipUnlessRoot } from "../support/components.ts";
import { runConformance } from "../support/conformance/run.ts";

/** Each commit draws another back end and other specs, unless SEED is set. */
const seed = process.env.SEED ?? commitId("HEAD").slice(0, 7);
const backend = randomStream(seed, "back end").takeFrom(["ovirt", "vsphere", "heketi-file"]);

test.skipIf(skipUnlessRoot)(
  `specs pass on ${backend}, with SEED=${seed}`,
  { timeout: 1_500_000 },
  async ({ expect }) => {
    const { specs, leftovers } = await runConformance(backend, { folder: newFolder(), sample: { size: 7, seed } });
    expect(specs.filter(({ state }) => !["passed", "skipped", "left out"].includes(state))).toEqual([]);
    expect(specs.map(({ state }) => state)).toContain("passed");
    expect(leftovers).toEqual([]);
  },
);
