import { startControlPlane } from "./control-plane.ts";

/** One control plane for all of test/cluster. Tests keep apart by provisioner name and namespace. */
export async function setup(project) {
  const cluster = await startControlPlane();
  project.provide("cluster", { ...cluster.info, isShared: true });
  return () => cluster.stop();
}
