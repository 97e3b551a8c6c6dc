import { afterAll, beforeAll, describe, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { engineBehind, heketiBehind } from "../support/csi-backends.ts";
import { startNomadFor } from "../support/nomad-jobs.ts";
import { startSandbox } from "../support/sandbox.ts";

describe.skipIf(skipUnlessRoot)("with the shipped Nomad files", () => {
  let box, nomad;
  const storages = {};

  beforeAll(async () => {
    box = await startSandbox();
    storages.ovirt = await engineBehind(box);
    storages.gluster = await heketiBehind(box);
    nomad = await startNomadFor(box, storages);
  });
  afterAll(async () => {
    await box?.stop();
    nomad?.stop();
    for (const storage of Object.values(storages)) await storage.stop();
  });

  test.concurrent.for([
    ["ovirt", "single-node-writer"],
    ["gluster", "multi-node-multi-writer"],
  ])("%s: a volume is created, written by one job, read by another and deleted", ([id, mode], { expect }) =>
    nomad.expectVolumeToWork(id, mode, expect),
  );
});
