// A first build takes minutes, which must not count against the test that happens to need it first.
import { installSuite } from "./conformance/install.ts";
import { installSanity } from "./csi-sanity.ts";
import { installCinderCsi } from "./openstack/cinder-csi.ts";
import { installSnapshotController } from "./snapshot-controller.ts";
import { installVcsim } from "./vsphere/vcsim.ts";

export async function setup() {
  for (const install of [installVcsim, installSanity, installSnapshotController, installSuite, installCinderCsi])
    await install();
}
