// An owner's disks. Their ids follow from the owner, so they are read by id, with no record and no search.
import { Failure, isOutage } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import type { Call, FindCall, Owner, Volume } from "../backend.ts";
import { searchPastDeadline } from "../shared/deadline.ts";
import type { Engine } from "./engine.ts";
import { aliasOf, GENERATIONS, idOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { AGAIN, whileLocked } from "./locks.ts";
import { removeDisk } from "./remove.ts";
import { ENGINE } from "./replies.ts";
import { findDisk, volumeOf, type Disk } from "./resources.ts";

const CREATE_LIMIT_MS = 15 * 60_000;
/** Preallocation may write the whole disk. */
const PREALLOCATION_MS_PER_GIB = 60_000;
/** After this long, a create's own polls are about as far apart as the shared search, so it starts to use that. */
const SHARE_POLLS_AFTER_MS = 2_000;

/** `stuck` has been locked for longer than a create can take; the engine leaves some failed creates so for good. */
export type State = "free" | "ready" | "pending" | "stuck" | "illegal" | "foreign";

export interface Generation {
  number: number;
  state: State;
  disk?: Disk;
}

export function readGenerations(
  engine: Engine,
  owner: Owner,
  call: Call,
  numbers: readonly number[] = GENERATIONS,
): Promise<Generation[]> {
  return Promise.all(
    numbers.map(async (number) => {
      const disk = await findDisk(engine, idOf("disk", owner, number), call);
      return { number, disk, state: stateOf(disk, owner) };
    }),
  );
}

function stateOf(disk: Disk | undefined, owner: Owner): State {
  if (!disk) return "free";
  if (!disk.mark || disk.name !== aliasOf(owner)) return "foreign";
  // A disk that a VM holds was finished once and may hold data, so it is never replaced.
  if (disk.status === "ok" || disk.holders.length > 0) return "ready";
  if (disk.status === "illegal") return "illegal";
  return isNew(disk) ? "pending" : "stuck";
}

/** Whether its create could still be running, going by its age. */
function isNew({ isSparse, bytes, mark }: Disk): boolean {
  const limitMs = CREATE_LIMIT_MS + (isSparse ? 0 : (bytes / GIB) * PREALLOCATION_MS_PER_GIB);
  return Math.abs(Date.now() - (mark?.createdAt ?? 0)) < limitMs;
}

/**
 * Polls until a disk is ready or none is being created. It needs no time limit, because an old locked disk counts as
 * stuck.
 */
export function awaitGenerations(
  { engine, lockedDisks }: Inventory,
  owner: Owner,
  call: Call,
  numbers?: readonly number[],
): Promise<Generation[]> {
  const started = Date.now();
  let pending: Disk[] = [];
  const step = async (): Promise<Generation[] | typeof AGAIN> => {
    const mayShare = pending.length > 0 && Date.now() - started > SHARE_POLLS_AFTER_MS && pending.every(isNew);
    const locked = mayShare && (await lockedDisks.get(undefined, call.signal));
    if (locked && pending.every(({ id }) => locked.has(id))) return AGAIN;
    const found = await readGenerations(engine, owner, call, numbers);
    pending = disksIn(found, "pending");
    return pending.length > 0 && disksIn(found, "ready").length === 0 ? AGAIN : found;
  };
  return whileLocked(`finish creating disk ${aliasOf(owner)}`, call, step, Infinity);
}

/**
 * Newest first. An older disk was skipped while it was stuck, and may have no storage although it was unlocked since.
 */
export function disksIn(found: readonly Generation[], state: State): Disk[] {
  return found
    .flatMap((generation) => (generation.state === state && generation.disk ? [generation.disk] : []))
    .sort((one, other) => (other.mark?.createdAt ?? 0) - (one.mark?.createdAt ?? 0));
}

/**
 * Deletes failed creates. An older illegal disk may have been finished and used before it broke, so it is left for
 * `audit`, as is one that the engine will not delete.
 */
export async function sweep(inventory: Inventory, found: readonly Generation[], call: Call): Promise<void> {
  const job = { signal: call.signal, progress: call.progress, confirm: async () => {} };
  for (const disk of disksIn(found, "illegal").filter(isNew)) {
    await removeDisk(inventory, disk, job).catch((error: unknown) => {
      if (!(error instanceof Failure) || isOutage(error)) throw error;
    });
  }
}

export function findDisks(inventory: Inventory, owner: Owner, call: FindCall): Promise<Volume[]> {
  const numbers = GENERATIONS.filter((number) => !call.isRecorded(idOf("disk", owner, number)));
  return searchPastDeadline(call, ENGINE, async () => {
    const found = await awaitGenerations(inventory, owner, call, numbers);
    if (call.earlier) await sweep(inventory, found, call);
    return disksIn(found, "ready").map(volumeOf);
  });
}
