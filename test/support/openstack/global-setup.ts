import { startOpenStack } from "./cloud.ts";

/** One OpenStack for all of test/openstack. Tests keep apart by project. */
export async function setup(project) {
  const cloud = await startOpenStack();
  project.provide("openstack", cloud.info);
  return () => cloud.stop();
}
