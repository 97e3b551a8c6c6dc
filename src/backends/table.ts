import type { Driver, DriverContext } from "./backend.ts";
import { heketiDrivers } from "./heketi/drivers.ts";
import { ovirtDrivers } from "./ovirt/driver.ts";

const FAMILIES: readonly ((context: DriverContext) => Driver[])[] = [heketiDrivers, ovirtDrivers];

/** Every back end. Call it once per process: the drivers hold the pooled connections, logins and slots. */
export function createDrivers(context: DriverContext): Driver[] {
  return FAMILIES.flatMap((family) => family(context));
}
