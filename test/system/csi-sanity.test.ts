import { describe, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { engineBehind, heketiBehind } from "../support/csi-backends.ts";
import { expectSanity } from "../support/csi-sanity.ts";
import { startSandbox } from "../support/sandbox.ts";

describe.skipIf(skipUnlessRoot)("csi-sanity", { timeout: 900_000 }, () => {
  test.concurrent.for([
    ["oVirt", engineBehind, []],
    // A Gluster volume is attached to nothing, so no node is ever looked up.
    ["Gluster", heketiBehind, ["--ginkgo.skip=should fail when the node does not exist"]],
  ])("passes for %s", async ([, startStorage, skips], { expect, onTestFinished }) => {
    const box = await startSandbox();
    let storage;
    onTestFinished(() => box.stop().then(() => storage?.stop()));
    storage = await startStorage(box);
    // Stopping each real Gluster volume would take longer than all the rest. They end with the sandbox.
    delete storage.server.hooks.delete;
    await expectSanity(box, storage, expect, skips);
  });
});
