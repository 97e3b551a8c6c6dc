import { importsAndServes, migratesToOurDriver, servesStaticPV } from "../support/existing-volumes.ts";
import { scenario } from "../support/scenario.ts";

const DRIVER = "cinder.csi.openstack.org";
const ORIGINS = {
  "cinder-csi": { by: DRIVER, sourceOf: ({ id }) => ({ csi: { driver: DRIVER, volumeHandle: id } }) },
  "cinder-in-tree": { by: "kubernetes.io/cinder", sourceOf: ({ id }) => ({ cinder: { volumeID: id } }) },
};

scenario("imported, hand-written and migrated volumes are served", async ({ stage, expect }) => {
  const rig = await stage({ backend: "cinder" });
  await Promise.all([
    importsAndServes(rig, expect),
    servesStaticPV(rig, expect),
    migratesToOurDriver(rig, expect, ORIGINS),
  ]);
});
