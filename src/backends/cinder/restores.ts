// Volumes that are restored from a backup, which can take hours and replaces the new volume's metadata.
import type { Call, Qualities, Volume } from "../backend.ts";
import { awaitTransfer } from "./backups.ts";
import type { Settings } from "./class-parameters.ts";
import type { Cloud } from "./cloud.ts";
import { metadataOf, restoredMetadata } from "./identity.ts";
import type { CinderVolume } from "./volumes.ts";

/** Resolves with the volume once it is no longer being created; with `undefined` if it has gone. */
export function awaitRestore(
  { volumes }: Cloud,
  { id, bytes, pendingBackupId }: CinderVolume,
  call: Call,
): Promise<CinderVolume | undefined> {
  const doing = `restoring backup ${pendingBackupId} to volume ${id}`;
  return awaitTransfer({ doing, bytes, read: () => volumes.get(id, call) }, "creating", call);
}

/** Gives a restored volume the metadata of its own request, in place of what the backup has brought. */
export async function finishRestore(
  { cinder, volumes, clusterName }: Cloud,
  { id, owner }: Volume,
  wanted: Qualities<Settings>,
  call: Call,
): Promise<void> {
  const backupId = (await volumes.get(id, call))?.pendingBackupId;
  if (!backupId || !owner) return;
  const metadata = restoredMetadata(metadataOf({ ...wanted, owner }, backupId, clusterName), backupId);
  await cinder.change({ method: "PUT", route: "/volumes/:id/metadata", ids: [id], body: { metadata } }, call);
}
