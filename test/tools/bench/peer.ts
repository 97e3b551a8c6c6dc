// The peer: Kubernetes' own csi-provisioner from the Go registry, in front of driver.go.
import { execFileSync } from "node:child_process";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { condaPrograms } from "../../support/components.ts";
import { installCommand, SIDECARS } from "../../support/csi-sidecars.ts";

const provisioner = () => installCommand("csi-provisioner", SIDECARS["csi-provisioner"], { isOptimised: true });
const driver = () => join(provisioner(), "../driver");

/** The driver is built in csi-provisioner's module, which has gRPC and the CSI protocol already. */
export function installPeer() {
  const { go } = condaPrograms("go", ["go"], ["go"]);
  const cwd = join(provisioner(), "../..");
  copyFileSync(join(import.meta.dirname, "driver.go"), join(cwd, "driver.go"));
  execFileSync(go, ["build", "-mod=mod", "-buildvcs=false", "-ldflags=-s -w", "-o", driver(), "driver.go"], {
    cwd,
    env: { ...process.env, CGO_ENABLED: "0" },
    stdio: ["ignore", 2, 2],
  });
}

/** It runs as the cluster's administrator, with no Lease, no rate limit and no parameter to pass on. */
export async function startPeer(rig) {
  const socket = join(rig.cluster.folder, "csi.sock");
  const heketi = { HEKETI_URL: rig.sim.url, HEKETI_KEY: rig.sim.key };
  await rig.api.delete("StorageClass", rig.className);
  await rig.api.create({ kind: "StorageClass", metadata: { name: rig.className }, provisioner: rig.name });
  await rig.spawn(heketi, { command: [driver(), socket] }).logged(/listening/);
  const flags = [`--csi-address=${socket}`, "--kube-api-qps=100000", "--kube-api-burst=100000"];
  await rig
    .spawn({ KUBECONFIG: rig.cluster.kubeconfig }, { command: [provisioner(), ...flags] })
    .logged(/Started provisioner controller/);
}
