import type { BackendType, BackendContext } from "./backend.ts";
import { heketiTypes } from "./heketi/types.ts";
import { ovirtTypes } from "./ovirt/type.ts";

const FAMILIES: readonly ((context: BackendContext) => BackendType[])[] = [heketiTypes, ovirtTypes];

/** Every back end. Call it once per process: the drivers hold the pooled connections, logins and slots. */
export function createBackendTypes(context: BackendContext): BackendType[] {
  return FAMILIES.flatMap((family) => family(context));
}
