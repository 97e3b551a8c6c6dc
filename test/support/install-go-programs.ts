// A first build takes minutes, which must not count against the test that happens to need it first.
import { installSanity } from "./csi-sanity.ts";
import { installSnapshotController } from "./snapshot-controller.ts";
import { installVcsim } from "./vsphere/vcsim.ts";

export async function setup() {
  for (const install of [installVcsim, installSanity, installSnapshotController]) await install();
}
