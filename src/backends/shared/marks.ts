// The mark that says who owns a volume now. Stored volumes depend on its spelling, so that may never change.
import type { CurrentOwner, Marked } from "../backend.ts";

export function currentOwnerText({ tag, isRetained }: CurrentOwner): string {
  return isRetained ? `${tag}:retained` : tag;
}

export function parseCurrentOwner(text: string | undefined): CurrentOwner | undefined {
  const [, tag, retained] = /^([\da-f]{8})(:retained)?$/.exec(text ?? "") ?? [];
  return tag ? { tag, isRetained: retained !== undefined } : undefined;
}

/** The tag of the deployment that owns it now, if its marks tell. */
export function ownerTagOf({ owner, currentOwner }: Marked): string | undefined {
  return (currentOwner ?? owner)?.tag;
}

/** Whether it is exactly as a request made it: nobody has renamed, retained or imported it since. */
export function isAsCreated({ isRenamed, currentOwner }: Marked): boolean {
  return !isRenamed && !currentOwner;
}

/** Kubernetes' csi-snapshotter names a snapshot after the uid of its VolumeSnapshot. */
export function isSidecarName(name: string): boolean {
  return /^snapshot-[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/.test(name);
}
