import { startOpenStack } from "./cloud.ts";

/** One OpenStack for all of test/openstack, whose processes inherit the variable. Tests keep apart by project. */
export async function setup() {
  const cloud = await startOpenStack();
  process.env.OPENSTACK_FOLDER = cloud.info.folder;
  return () => cloud.stop();
}
