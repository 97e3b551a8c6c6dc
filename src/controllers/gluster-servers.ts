import type { ManagedPV } from "../records/pv.ts";
import type { Backends, Dependent } from "../cluster/backends.ts";

/** Heketi is not in the data path, so a mount never waits long for it. */
const PATIENCE_MS = 1_000;

/**
 * The servers to mount a shared volume from. A PV's source cannot be edited, so newer addresses reach the node through
 * each attachment: the administrator's if there are any, or else the back end's present ones.
 */
export async function currentServers(backends: Backends, { details }: ManagedPV, task: Dependent): Promise<string> {
  const { servers, record, csi } = details;
  const lookUp = async (): Promise<string | undefined> => {
    if (!record) return undefined;
    const volume = await (
      await backends.open(record, task)
    ).inspect(record.id, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return volume?.access.kind === "csi" ? volume.access.attributes.servers : undefined;
  };
  return servers ?? (await lookUp().catch(() => undefined)) ?? csi?.servers ?? "";
}
