import { Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import type { Change, Expander, Volume, VolumeRef } from "../backend.ts";
import { awaitDeadline, inTime } from "../shared/deadline.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import { wireSize } from "./create.ts";
import type { Engine } from "./engine.ts";
import { AGAIN, unlockedDisk, whileLocked } from "./locks.ts";
import { ENGINE, SEE_ENGINE_LOG } from "./replies.ts";
import { requireAlias, requireDisk, requireLegal, volumeOf, type Disk } from "./resources.ts";

const GROW_TIMEOUT_MS = 200_000;

export function createExpander(engine: Engine): Expander {
  /** Resolves with the disk if it is large enough already. */
  async function sendGrow(volume: VolumeRef, bytes: number, job: Change): Promise<Disk | undefined | typeof AGAIN> {
    const body = { provisioned_size: wireSize(bytes) };
    const disk = await requireDisk(engine, volume.id, job);
    requireAlias(disk, volume);
    requireLegal(disk);
    if (disk.status === "locked") return AGAIN;
    if (disk.bytes >= bytes) return disk;
    const guard = inTime(job, ENGINE);
    await engine.change(
      { method: "PUT", route: "/disks/:id", ids: [disk.id], body, timeoutMs: GROW_TIMEOUT_MS, guard },
      job,
    );
    return undefined;
  }

  return {
    async awaitEarlier(volume, earlier, call): Promise<void> {
      await awaitDeadline(earlier, ENGINE, call);
      await unlockedDisk(engine, volume, "unlock", call);
    },

    async expand(volume, bytes, job): Promise<Volume> {
      const enough = await whileLocked(`unlock disk ${volume.name}`, job, () => sendGrow(volume, bytes, job));
      if (enough) return volumeOf(enough);
      const disk = await unlockedDisk(engine, volume, "grow", job).catch((error) => rethrowAsDelivered(error, job));
      requireLegal(disk);
      // A grow that fails also ends in `ok`.
      if (disk.bytes >= bytes) return volumeOf(disk);
      const size = formatQuantity(disk.bytes);
      throw new Failure("Refused", `the oVirt engine failed to grow disk ${disk.name}, which still has ${size}`, {
        fix: SEE_ENGINE_LOG,
      });
    },
  };
}
