// `stowage csi` and `stowage node`, with Cinder's volumes as loop devices.
import { describe, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { expectSanity } from "../support/csi-sanity.ts";
import { startNomadFor } from "../support/nomad-jobs.ts";
import { startGuest } from "../support/openstack/guest.ts";

describe.skipIf(skipUnlessRoot).concurrent("on Cinder", { timeout: 900_000 }, () => {
  test("csi-sanity passes", async ({ expect, onTestFinished }) => {
    const guest = await startGuest();
    onTestFinished(guest.stop);
    await expectSanity(guest.box, guest, expect);
  });

  test("Nomad creates a volume, has one job write and another read, and deletes it", async (context) => {
    const guest = await startGuest();
    context.onTestFinished(guest.stop);
    const nomad = await startNomadFor(guest.box, { cinder: guest });
    context.onTestFinished(nomad.stop);
    await nomad.expectVolumeToWork("cinder", "single-node-writer", context.expect);
  });
});
