import { Failure, invalid } from "../../base/failure.ts";
import { formatQuantity, MIB } from "../../base/quantity.ts";
import type { Change, Volume, VolumeSpec } from "../backend.ts";
import { inTime } from "../shared/deadline.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import type { Settings } from "./class-parameters.ts";
import { versionFailure } from "./engine.ts";
import { awaitGenerations, disksIn, readGenerations, sweep, type Generation } from "./generations.ts";
import { aliasOf, describe, idOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import type { Placement } from "./placement.ts";
import { placeVolume } from "./qualities.ts";
import { ENGINE, SEE_ENGINE_LOG } from "./replies.ts";
import { requireLegal, volumeOf, type Disk } from "./resources.ts";

const MAX_BYTES = 2 ** 50;
const CREATE_TIMEOUT_MS = 60_000;

type Spec = VolumeSpec<Settings>;

/** The size to ask the engine for, as it writes numbers. */
export function wireSize(bytes: number): string {
  if (bytes <= MAX_BYTES) return String(Math.max(1, Math.ceil(bytes / MIB)) * MIB);
  throw invalid(`an oVirt disk can be at most ${formatQuantity(MAX_BYTES)}`, "Ask for less.");
}

/** Makes the owner's disk, or adopts the one that an earlier attempt made. */
export async function createDisk(inventory: Inventory, spec: Spec, job: Change): Promise<Volume> {
  const { engine } = inventory;
  const size = wireSize(spec.bytes);
  const tooOld = versionFailure(await engine.ready(job));
  if (tooOld) throw tooOld;

  const before = await readGenerations(engine, spec.owner, job);
  if (before.some(({ state }) => state === "ready" || state === "pending")) return finish(inventory, spec, job);

  const generation = firstFree(before);
  if (generation === undefined) {
    await sweep(inventory, before, job);
    throw new Failure(
      "Refused",
      `the oVirt engine failed to finish ${before.length} disks named ${aliasOf(spec.owner)}`,
      {
        fix: "Repair the storage domain, and recreate the claim. Only then free the locked disks with unlock_entity.sh and remove them: an unlocked one passes for finished.",
      },
    );
  }

  const body = bodyOf(spec, generation, size, await placeVolume(inventory, spec, job));
  const guard = inTime(job, ENGINE);
  try {
    await engine.change({ method: "POST", route: "/disks", body, timeoutMs: CREATE_TIMEOUT_MS, guard }, job);
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    // The disk may exist although the request failed: the reply may be lost, or another replica's request came first.
    const [after] = await readGenerations(engine, spec.owner, job, [generation]).catch(() => []);
    job.signal.throwIfAborted();
    if (after?.disk) return finish(inventory, spec, job, { generation, before, refusal: error });
    throw !after && /already (exists|used)/.test(error.message) ? error.with({ outcome: "unknown-delivered" }) : error;
  }
  return finish(inventory, spec, job, { generation, before });
}

function firstFree(found: readonly Generation[]): number | undefined {
  const [foreign] = disksIn(found, "foreign");
  if (!foreign) return found.find(({ state }) => state === "free")?.number;
  throw new Failure("NotOwned", `disk ${foreign.id} has this volume's id, but not its alias and description`, {
    fix: "If someone has edited that disk, give it its old alias and description back. Otherwise recreate the claim, whose disk then gets another id. Stowage leaves this disk alone.",
  });
}

function bodyOf(spec: Spec, generation: number, size: string, { domain, profileId }: Placement): object {
  const { isThin, wipes } = spec.settings;
  return {
    id: idOf("disk", spec.owner, generation),
    // Before 4.5.2, only a repeated image id makes the engine refuse a repeated create.
    image_id: idOf("image", spec.owner, generation),
    alias: aliasOf(spec.owner),
    description: describe(spec),
    provisioned_size: size,
    format: isThin && domain.isBlock ? "cow" : "raw",
    sparse: String(isThin),
    shareable: String(spec.isShared ?? false),
    storage_domains: { storage_domain: [{ id: domain.id }] },
    ...(profileId && { disk_profile: { id: profileId } }),
    ...(wipes !== undefined && { wipe_after_delete: String(wipes) }),
  };
}

/** Waits for the disk that is being created. A disk may exist from here on, so every failure has an unknown outcome. */
async function finish(
  inventory: Inventory,
  spec: Spec,
  job: Change,
  sent?: { generation: number; before: readonly Generation[]; refusal?: Failure },
): Promise<Volume> {
  try {
    const found = await awaitGenerations(inventory, spec.owner, job, sent && [sent.generation]);
    await sweep(inventory, [...(sent?.before ?? []), ...found], job);
    const [disk] = disksIn(found, "ready");
    if (disk) return checked(disk, spec);
    throw sent?.refusal ?? unfinished(spec, found);
  } catch (error) {
    return rethrowAsDelivered(error, job);
  }
}

function checked(disk: Disk, spec: Spec): Volume {
  requireLegal(disk);
  if (disk.bytes >= spec.bytes) return volumeOf(disk);
  throw new Failure("Conflict", `disk ${disk.name} exists already, with only ${formatQuantity(disk.bytes)}`, {
    fix: "Ask for that size and then expand the volume, or use another name.",
  });
}

function unfinished({ owner }: Spec, found: readonly Generation[]): Failure {
  const has = (state: Generation["state"]): boolean => disksIn(found, state).length > 0;
  const ending = has("illegal") ? "ended illegal" : has("stuck") ? "has stayed locked" : "vanished";
  return new Failure("Refused", `the oVirt engine failed to create disk ${aliasOf(owner)}, which ${ending}`, {
    fix: SEE_ENGINE_LOG,
  });
}
