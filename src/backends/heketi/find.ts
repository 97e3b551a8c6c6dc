import type { Attempt, Call, FindCall, Owner, Volume, VolumeRef } from "../backend.ts";
import { Pending, waitFor } from "../shared/polling.ts";
import { explained } from "../shared/progress.ts";
import { Barrier } from "./barrier.ts";
import type { Connection } from "./connection.ts";
import { READING_OPERATIONS, type Operation } from "./operations.ts";

const SCANNING = "Searching Heketi's volumes for one that an earlier attempt made.";

export async function findVolumes(connection: Connection, owner: Owner, call: FindCall): Promise<Volume[]> {
  const { kind, operations, catalog } = connection;
  const search = (): Promise<Volume[]> => explained(call, SCANNING, catalog.search(owner, call));
  // A match needs no proof that Heketi has finished the earlier request, so one search comes before the barrier.
  const found = await search();
  if (found.length > 0 || !call.earlier) return found;
  const barrier = new Barrier(operations, call.earlier, async (operation) => {
    if (operation.type_name === `create-${kind.operationSuffix}`) return true;
    if (operation.type_name !== `delete-${kind.operationSuffix}`) return false;
    // A delete hides its volume, and shows it again if it fails.
    return !(await operations.targets(operation, call))?.some((id) => call.isRecorded(id));
  });
  return waitFor(call, barrier.timing, async () => {
    const obstacle = await explained(call, READING_OPERATIONS, barrier.obstacle(call.signal));
    const volumes = await search();
    return volumes.length > 0 || !obstacle ? volumes : new Pending(obstacle);
  });
}

export async function awaitExpansion(
  connection: Connection,
  volume: VolumeRef,
  earlier: Attempt,
  call: Call,
): Promise<void> {
  const { kind, operations } = connection;
  const mayGrowIt = async (operation: Operation): Promise<boolean> =>
    operation.type_name === `expand-${kind.operationSuffix}` &&
    ((await operations.targets(operation, call))?.includes(volume.id) ?? true);
  const barrier = new Barrier(operations, earlier, mayGrowIt);
  await waitFor(call, barrier.timing, async () => {
    const obstacle = await explained(call, READING_OPERATIONS, barrier.obstacle(call.signal));
    return obstacle && new Pending(obstacle);
  });
}
