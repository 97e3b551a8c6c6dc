// Creates a volume, and finds one whose create was interrupted. Cinder makes a new volume for every create request.
import { Failure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import type { Call, Change, FindCall, Owner, Volume, VolumeSpec } from "../backend.ts";
import { searchPastDeadline } from "../shared/deadline.ts";
import { requireBackups } from "./backups.ts";
import { causeOf } from "./causes.ts";
import type { Settings } from "./class-parameters.ts";
import type { Cloud } from "./cloud.ts";
import { followCreate, submit } from "./changes.ts";
import { HINTS_MAY_CONFLICT, hintsOf } from "./hints.ts";
import { metadataOf, nameOf, restoreDescription } from "./identity.ts";
import { isAttachedAsFile, notClonedInUse } from "./in-use.ts";
import { place } from "./placement.ts";
import { deleteAndWait } from "./remove.ts";
import { awaitRestore } from "./restores.ts";
import { OneVolume, type CinderVolume } from "./volumes.ts";
import { awaitCopyable, broken, isBroken, waitWhile } from "./statuses.ts";

export async function createVolume(cloud: Cloud, spec: VolumeSpec<Settings>, change: Change): Promise<Volume> {
  const { source } = spec;
  if (source?.kind !== "snapshot" || !source.isBackup) return create(cloud, spec, undefined, change);
  await requireBackups(cloud, change);
  cloud.restoring.add(source.id);
  // A backup is tied to neither the zone nor the type of its volume.
  return create(cloud, { ...spec, source: undefined }, source.id, change).finally(() =>
    cloud.restoring.delete(source.id),
  );
}

async function create(
  cloud: Cloud,
  spec: VolumeSpec<Settings>,
  backupId: string | undefined,
  change: Change,
): Promise<Volume> {
  const { owner, source, settings } = spec;
  const [zone, hints] = await Promise.all([place(cloud, spec, change), hintsOf(cloud, spec, change)]);
  const original = source?.kind === "volume" ? await awaitCopyable(cloud, source.id, change) : undefined;
  if (original?.status === "in-use" && cloud.failedInUse.clones.has(original.id)) throw notClonedInUse(original.id);
  const volume = {
    name: nameOf(owner),
    description: backupId && restoreDescription(owner, backupId),
    size: Math.ceil(spec.bytes / GIB),
    metadata: metadataOf(spec, backupId ?? source?.id, cloud.clusterName),
    volume_type: settings.type,
    availability_zone: zone,
    snapshot_id: source?.kind === "snapshot" ? source.id : undefined,
    source_volid: source?.kind === "volume" ? source.id : undefined,
    backup_id: backupId,
  };
  const body = { volume, "OS-SCH-HNT:scheduler_hints": hints };
  const accepted = await submit(cloud, change, (guard) =>
    cloud.cinder.read({ method: "POST", route: "/volumes", body, guard }, OneVolume, change),
  );
  const { id } = accepted.volume;
  const explain = async (failure: Failure): Promise<Failure> => {
    if (hints) return failure.with({ fix: `${failure.fix} ${HINTS_MAY_CONFLICT}` });
    return (original && (await explainFailedClone(cloud, original, failure, change))) ?? failure;
  };
  return followCreate(
    cloud,
    {
      kind: "volume",
      id,
      waitUntilMade: () => waitUntilMade(cloud, cloud.volumes.from(accepted.volume), change),
      convert: (made) => cloud.volumes.toVolume(made, change),
      remove: () => deleteAndWait(cloud, id, change),
      explain,
    },
    change,
  );
}

function waitUntilMade(cloud: Cloud, volume: CinderVolume, call: Call): Promise<CinderVolume | undefined> {
  return volume.pendingBackupId
    ? awaitRestore(cloud, volume, call)
    : waitWhile(cloud.volumes, volume.id, ["creating"], call);
}

/**
 * Some file-based drivers do clone a volume in use, and a failed clone harms nothing, so it is tried once. Cinder
 * records no message for a driver's failure to clone, only the scheduler's, which speaks of a lack of room.
 */
async function explainFailedClone(
  cloud: Cloud,
  original: CinderVolume,
  { retryAfterMs }: Failure,
  call: Call,
): Promise<Failure | undefined> {
  if (!(await isAttachedAsFile(cloud.cinder, original, call))) return undefined;
  cloud.failedInUse.clones.set(original.id, true);
  return notClonedInUse(original.id).with({ retryAfterMs });
}

export function findVolumes(cloud: Cloud, owner: Owner, call: FindCall): Promise<Volume[]> {
  return searchPastDeadline(call, "Cinder", async () => {
    const found: Volume[] = [];
    // A volume with a source cannot belong to a claim without one, even if a backup tool gave it the same name and
    // metadata.
    const marked = (await cloud.volumes.ownedBy(owner, call)).filter(
      ({ mayBeCopy }) => call.isCopy !== false || !mayBeCopy,
    );
    const named = marked.filter(({ marks }) => !marks.isRenamed);
    for (const listed of named.length > 0 ? named : marked) {
      const volume = listed.status === "creating" ? await waitUntilMade(cloud, listed, call) : listed;
      if (!volume || volume.status === "deleting") continue;
      const hasFailed = volume.pendingBackupId ? isBroken(volume) : ["error", "error_deleting"].includes(volume.status);
      const isUsable = call.isRecorded(volume.id) || !hasFailed;
      if (isUsable) found.push(await cloud.volumes.toVolume(volume, call));
      else await clearAway(cloud, volume, call);
    }
    return found;
  });
}

/**
 * A volume that holds data can also end up in `error`, so it is deleted only if Cinder's messages say that its create
 * failed, or if it is a restore that was never handed out.
 */
async function clearAway(cloud: Cloud, volume: CinderVolume, call: FindCall): Promise<void> {
  if (volume.status === "error_deleting") throw broken(volume);
  if (!volume.pendingBackupId && !(await causeOf(cloud, volume.id, call))?.isFailedCreate) {
    throw new Failure("Refused", `the claim's volume ${volume.id} is in status error, and may hold data`, {
      fix: `Have an administrator repair it and run \`openstack volume set --state available ${volume.id}\`. Only if you know that it holds nothing that you need, delete it instead, and Stowage makes another.`,
    });
  }
  if (call.earlier && !volume.marks.isRenamed) await deleteAndWait(cloud, volume.id, call);
}
