import { sleep } from "../base/async.ts";
import type { BackendContext, BackendType } from "./backend-type.ts";
import { cinderTypes } from "./cinder/type.ts";
import { heketiTypes } from "./heketi/types.ts";
import { ovirtTypes } from "./ovirt/type.ts";
import { vsphereTypes } from "./vsphere/type.ts";

const LOG_OUT_PATIENCE_MS = 2_000;

/** Every back end. Call it once per process: the types hold the pooled connections, logins and limits. */
export function createBackendTypes(context: BackendContext): BackendType[] {
  return [heketiTypes, ovirtTypes, cinderTypes, vsphereTypes].flatMap((typesOf): BackendType[] => typesOf(context));
}

/** A login that cannot be ended soon is left to expire. */
export async function closeBackendTypes(types: readonly BackendType[]): Promise<void> {
  await Promise.race([Promise.allSettled(types.map(async (type) => type.close?.())), sleep(LOG_OUT_PATIENCE_MS)]);
}
