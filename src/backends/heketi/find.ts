import { pause } from "../../base/async.ts";
import type { Attempt, Call, FindCall, Owner, Volume, VolumeRef } from "../backend.ts";
import { explained } from "../shared/progress.ts";
import { Barrier } from "./barrier.ts";
import type { Connection } from "./connection.ts";
import { READING_OPERATIONS, type Operation } from "./operations.ts";

const SCANNING = "Searching Heketi's volumes for one that an earlier attempt made.";

export async function findVolumes(connection: Connection, owner: Owner, call: FindCall): Promise<Volume[]> {
  const { kind, operations, catalog } = connection;
  if (!call.earlier) return explained(call, SCANNING, catalog.search(owner, call));
  const barrier = new Barrier(operations, call.earlier, async (operation) => {
    if (operation.type_name === `create-${kind.operationSuffix}`) return true;
    if (operation.type_name !== `delete-${kind.operationSuffix}`) return false;
    // A delete hides its volume, and shows it again if it fails.
    return !(await operations.targets(operation, call))?.some((id) => call.isRecorded(id));
  });
  for (let round = 1; ; round++) {
    // The first search comes ahead of the barrier, since a match needs no proof that Heketi is quiet.
    const obstacle = round === 1 ? SCANNING : await explained(call, READING_OPERATIONS, barrier.obstacle(call.signal));
    if (obstacle && round > 1) call.progress?.(obstacle);
    const volumes = await explained(call, SCANNING, catalog.search(owner, call));
    if (volumes.length > 0 || !obstacle) return volumes;
    if (round > 1) await pause(barrier.gapMs(round), call.signal);
  }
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
  for (let round = 1; ; round++) {
    const obstacle = await explained(call, READING_OPERATIONS, barrier.obstacle(call.signal));
    if (!obstacle) return;
    call.progress?.(obstacle);
    await pause(barrier.gapMs(round), call.signal);
  }
}
