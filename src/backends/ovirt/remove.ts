import { Failure } from "../../base/failure.ts";
import type { Call, RemovalRef, RemoveJob } from "../backend.ts";
import { stillAttached } from "../shared/disks.ts";
import { freshGuard } from "../shared/guards.ts";
import type { Engine } from "./engine.ts";
import type { Inventory } from "./inventory.ts";
import { AGAIN, whileLocked } from "./locks.ts";
import { SEE_ENGINE_LOG } from "./replies.ts";
import { describeMachines, findDisk, findHolders, requireAlias, volumeOf, type Disk } from "./resources.ts";

export async function removeDisk({ engine, domains }: Inventory, volume: RemovalRef, job: RemoveJob): Promise<void> {
  const name = volume.name ?? volume.id;
  const wasSent = await whileLocked(`unlock disk ${name}`, job, () => sendDelete(engine, volume, job));
  if (!wasSent) return domains.requireAttached(volume.location, volume.id, job);

  const left = await whileLocked(`delete disk ${name}`, job, async () => {
    const disk = await findDisk(engine, volume.id, job);
    return disk?.status === "locked" ? AGAIN : disk;
  });
  if (!left) return;
  throw new Failure("Refused", `the oVirt engine failed to delete disk ${volume.id}, which is now ${left.status}`, {
    fix: SEE_ENGINE_LOG,
    outcome: "unknown-delivered",
  });
}

/** Resolves with false if there is no such disk. */
async function sendDelete(engine: Engine, volume: RemovalRef, job: RemoveJob): Promise<boolean | typeof AGAIN> {
  const disk = await findUnheld(engine, volume, job);
  if (!disk) return false;
  if (disk.status === "locked") return AGAIN;

  const guard = freshGuard(
    () => job.confirm(volumeOf(disk)),
    () => findUnheld(engine, volume, job),
  );
  try {
    await engine.change({ method: "DELETE", route: "/disks/:id", ids: [disk.id], guard }, job);
    return true;
  } catch (error) {
    // Someone else's delete may have ended meanwhile, which the engine answers with a bare 404.
    const isGone = error instanceof Failure && error.code === "BadReply" && !(await findDisk(engine, disk.id, job));
    if (isGone) return false;
    throw error;
  }
}

/** The engine deletes a disk even while it is attached to a stopped VM, so the holders are checked here. */
async function findUnheld(engine: Engine, volume: RemovalRef, call: Call): Promise<Disk | undefined> {
  const disk = await findDisk(engine, volume.id, call);
  if (!disk) return undefined;
  requireAlias(disk, volume);
  if (disk.holders.length === 0) return disk;
  const holders = describeMachines(await findHolders(engine, disk.holders, call));
  throw stillAttached(`disk ${disk.name}`, holders, "Detach the disk from that VM once nothing there needs it.");
}
