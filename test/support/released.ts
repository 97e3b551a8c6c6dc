import { join } from "node:path";
import { releasedCheckout } from "./build.ts";

/** The first commit that wrote each stored format. */
export const FORMAT_1 = "57c27c9b63f81e496acdc7ff1f060c0790e0e3b8";
/** The first release with Cinder, vSphere and snapshots. */
export const SECOND_RELEASE = "ebb94e5341909811cefb08d88d77a226e706a874";

/** The `command` for `rig.start`. A first build blocks this process and the simulators in it, so ask in `beforeAll`. */
export const releasedCommand = (commit) => [process.execPath, join(releasedCheckout(commit), "dist/stowage.js")];
