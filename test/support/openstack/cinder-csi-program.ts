// The driver that Stowage replaces on OpenStack, from the Go registry.
import { join } from "node:path";
import { CACHE } from "../components.ts";
import { buildWithKubernetes, UNOPTIMISED } from "../go-programs.ts";

const MODULE = "k8s.io/cloud-provider-openstack";
export const CINDER_CSI_VERSION = "v1.34.1";

export function installCinderCsi() {
  const folder = join(CACHE, `cinder-csi-${CINDER_CSI_VERSION}`);
  buildWithKubernetes(folder, {
    version: "1.34.3",
    modules: [`${MODULE}@${CINDER_CSI_VERSION}`],
    commands: `"$go" build ${UNOPTIMISED} -ldflags='-s -w' -o bin/ ${MODULE}/cmd/cinder-csi-plugin`,
  });
  return join(folder, "bin/cinder-csi-plugin");
}
