import { test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { expectSanity } from "../support/csi-sanity.ts";
import { startGuest } from "../support/openstack/guest.ts";

test.skipIf(skipUnlessRoot)(
  "csi-sanity passes for Cinder",
  { timeout: 900_000 },
  async ({ expect, onTestFinished }) => {
    const guest = await startGuest();
    onTestFinished(guest.stop);
    await expectSanity(guest.box, guest, expect);
  },
);
