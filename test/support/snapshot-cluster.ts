import { startControlPlane } from "./control-plane.ts";
import { startScheduler } from "./scheduler.ts";
import { startSnapshotController } from "./snapshot-controller.ts";

/** One control plane for all of test/openstack, with the scheduler and the snapshot-controller. */
export async function setup(project) {
  const cluster = await startControlPlane();
  const stops = [startScheduler(cluster.info), await startSnapshotController(cluster.info)];
  project.provide("cluster", { ...cluster.info, isShared: true });
  return () => (stops.forEach((stop) => stop()), cluster.stop());
}
