// Gives a disk another profile of its own storage domain. The engine applies the new limits to a running VM too.
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Change, Modification, Modifier, VolumeRef } from "../backend.ts";
import { awaitDeadline, inTime } from "../shared/deadline.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import type { Domains } from "./domains.ts";
import type { Engine } from "./engine.ts";
import { unlockedDisk, whileLocked } from "./locks.ts";
import { place } from "./placement.ts";
import { ENGINE, SEE_ENGINE_LOG } from "./replies.ts";
import { requireAlias, requireDisk, requireLegal } from "./resources.ts";

const RETRY_IGNORED_UPDATE_MS = 5_000;

export function createModifier(engine: Engine, domains: Domains): Modifier {
  async function setProfile(volume: VolumeRef, profileId: string | undefined, change: Change): Promise<void> {
    const body = { disk_profile: { id: profileId } };
    const guard = inTime(change, ENGINE);
    await whileLocked(`unlock disk ${volume.name}`, change, () =>
      engine.change({ method: "PUT", route: "/disks/:id", ids: [volume.id], body, guard }, change),
    );
    await unlockedDisk(engine, volume, "update", change).catch((error) => rethrowAsDelivered(error, change));
  }

  return {
    async awaitEarlier(volume, earlier, call): Promise<void> {
      await awaitDeadline(earlier, ENGINE, call);
      await unlockedDisk(engine, volume, "unlock", call);
    },

    async plan(volume, { value: profile }, call): Promise<Modification | undefined> {
      const disk = await requireDisk(engine, volume.id, call);
      requireAlias(disk, volume);
      requireLegal(disk);
      const here = { domain: disk.location, profile, isThin: disk.isSparse };
      const { profileId } = await place(engine, domains, here, call).catch(rethrowAsImmovable);
      if (disk.profileId === profileId) return undefined;
      const kept = `the oVirt engine accepted profile ${excerpt(profile, 80)} for disk ${disk.name}, which still has its old one`;
      return {
        send: (change) => setProfile(volume, profileId, change),
        ifIgnored: new Failure("Refused", kept, { fix: SEE_ENGINE_LOG, retryAfterMs: RETRY_IGNORED_UPDATE_MS }),
      };
    },
  };
}

function rethrowAsImmovable(error: unknown): never {
  if (!(error instanceof Failure) || error.code !== "InvalidInput") throw error;
  throw error.with({ message: `${error.message}, and Stowage moves no disk off the domain that its PV records` });
}
