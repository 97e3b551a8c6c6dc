// The peer: Kubernetes' own csi-provisioner from the Go registry, in front of driver.go.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CACHE, condaPrograms } from "../../support/components.ts";

const MODULE = "github.com/kubernetes-csi/external-provisioner/v6";
export const PEER_VERSION = "v6.4.1";
const BUILT = join(CACHE, `csi-provisioner-${PEER_VERSION}`);

/** With the compiler's optimisations, and without debugging data, as its releases are. */
export function installPeer() {
  const { go } = condaPrograms("go", ["go"], ["go"]);
  const build = (output, source) =>
    execFileSync(go, ["build", "-mod=mod", "-buildvcs=false", "-ldflags=-s -w", "-o", output, source], {
      cwd: BUILT,
      env: { ...process.env, CGO_ENABLED: "0" },
      stdio: ["ignore", 2, 2],
    });
  if (!existsSync(join(BUILT, "csi-provisioner"))) {
    console.error(`Building csi-provisioner into ${BUILT}`);
    mkdirSync(BUILT, { recursive: true });
    writeFileSync(join(BUILT, "go.mod"), `module lab\ngo 1.26\nrequire ${MODULE} ${PEER_VERSION}\n`);
    build("csi-provisioner", `${MODULE}/cmd/csi-provisioner`);
  }
  copyFileSync(join(import.meta.dirname, "driver.go"), join(BUILT, "driver.go"));
  build("driver", "driver.go");
}

/** It runs as the cluster's administrator, with no Lease, no rate limit and no parameter to pass on. */
export async function startPeer(rig, { makesVolumes }) {
  const socket = join(rig.cluster.folder, "csi.sock");
  const heketi = makesVolumes ? { HEKETI_URL: rig.sim.url, HEKETI_KEY: rig.sim.key } : {};
  await rig.api.delete("StorageClass", rig.className);
  await rig.api.create({ kind: "StorageClass", metadata: { name: rig.className }, provisioner: rig.name });
  await rig.spawn(heketi, { command: [join(BUILT, "driver"), socket] }).logged(/listening/);
  const flags = [`--csi-address=${socket}`, "--kube-api-qps=100000", "--kube-api-burst=100000"];
  await rig
    .spawn({ KUBECONFIG: rig.cluster.kubeconfig }, { command: [join(BUILT, "csi-provisioner"), ...flags] })
    .logged(/Started provisioner controller/);
}
