// DeleteVolume gets nothing but an id, and must prove a volume gone that the back end no longer shows. So the ids
// that `stowage csi` issues are `ID@LOCATION@TAG`. A bare back-end id, as on a PV, names the same volume.
// Snapshots' ids have the same form.
import type { VolumeRef } from "../backends/backend.ts";

export interface VolumeId {
  id: string;
  location?: string;
  /** The owner tag of the deployment that issued the id. */
  tag?: string;
}

export function formatVolumeId({ id, location }: VolumeRef, tag: string): string {
  return [id, location, tag].join("@");
}

export function parseVolumeId(volumeId: string): VolumeId {
  const [id = "", location, tag] = volumeId.split("@");
  // Only hex ignores case. Any other handle, such as the path of a disk's file, is taken whole.
  if (!isHex(id)) return { id: volumeId };
  return {
    id: id.toLowerCase(),
    location: location && isHex(location) ? location.toLowerCase() : location,
    tag: tag?.toLowerCase(),
  };
}

function isHex(text: string): boolean {
  return /^[\da-f+-]+$/i.test(text);
}
