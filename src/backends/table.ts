import { sleep } from "../base/async.ts";
import type { BackendContext, BackendType } from "./backend-type.ts";
import { heketiTypes } from "./heketi/types.ts";
import { cinderTypes } from "./cinder/type.ts";
import { ovirtTypes } from "./ovirt/type.ts";

const LOG_OUT_PATIENCE_MS = 2_000;

/** Every back end. Call it once per process: the types hold the pooled connections, logins and limits. */
export function createBackendTypes(context: BackendContext): BackendType[] {
  return [...heketiTypes(context), ...ovirtTypes(context), ...cinderTypes(context)];
}

/** A login that cannot be ended soon is left to expire. */
export async function closeBackendTypes(types: readonly BackendType[]): Promise<void> {
  await Promise.race([Promise.allSettled(types.map(async (type) => type.close?.())), sleep(LOG_OUT_PATIENCE_MS)]);
}
