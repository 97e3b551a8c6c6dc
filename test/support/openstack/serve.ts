// Keeps one OpenStack running until Ctrl-C, so that many test runs can share one start.
import { once } from "node:events";
import { startOpenStack } from "./cloud.ts";

const { info, stop } = await startOpenStack();
console.log(`export OPENSTACK_FOLDER=${info.folder}`);
await Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
await stop();
