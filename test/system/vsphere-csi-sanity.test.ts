import { test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { expectSanity } from "../support/csi-sanity.ts";
import { startSandbox } from "../support/sandbox.ts";
import { vcenterBehind } from "../support/vsphere/sandbox.ts";

test.skipIf(skipUnlessRoot)(
  "csi-sanity passes for vSphere",
  { timeout: 600_000 },
  async ({ expect, onTestFinished }) => {
    const box = await startSandbox();
    let storage;
    onTestFinished(() => box.stop().then(() => storage?.stop()));
    storage = await vcenterBehind(box);
    await expectSanity(box, storage, expect);
    expect([...storage.server.malformed, ...storage.server.failedTasks()]).toEqual([]);
  },
);
