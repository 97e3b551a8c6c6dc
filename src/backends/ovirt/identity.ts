// Stored disks depend on these ids and on the mark, so neither may ever change.
import { digest } from "../../base/text.ts";
import type { CurrentOwner, NodeIdentity, Owner, VolumeSpec } from "../backend.ts";
import { currentOwnerText, parseCurrentOwner } from "../shared/marks.ts";
import type { Settings } from "./class-parameters.ts";

/** An owner has a few ids to choose from, so that a disk that the engine failed to finish does not block it. */
export const GENERATIONS = [0, 1, 2] as const;

/** The engine's limit. Only the start of a description is also written to the storage, so the mark comes first. */
const DESCRIPTION_LIMIT = 500;
const MARK = /^stowage:([^:\s]+):([^:\s]+) (\S+)/;
/**
 * The engine sets discard per attachment. This word in the disk's description asks for it, even after the class is
 * deleted.
 */
export const DISCARD = "+discard";

export interface Mark {
  owner: Owner;
  /** Epoch milliseconds; `NaN` if someone has edited it. */
  createdAt: number;
}

export function machineIdsOf({ systemUuid, providerId = "" }: NodeIdentity): string[] {
  const id = systemUuid ?? /^ovirt:\/+(.+)$/i.exec(providerId)?.[1]?.toLowerCase();
  return id ? [id] : [];
}

export function aliasOf({ uid }: Owner): string {
  return `pvc-${uid}`;
}

export function idOf(kind: "disk" | "image", { tag, uid }: Owner, generation: number): string {
  // Shaped as a version 4 UUID, like the engine's own.
  return digest(30, kind, tag, uid, String(generation)).replace(/^(.{8})(.{4})(.{3})(.{3})/, "$1-$2-4$3-8$4-");
}

export function describe({ owner, namespace, claim, settings }: VolumeSpec<Settings>): string {
  const readable = `${namespace}/${claim}`.slice(0, DESCRIPTION_LIMIT).replace(/[^\w./-]/g, "_");
  const createdAt = new Date().toISOString().replace(/\.\d+/, "");
  const wish = settings.discards ? ` ${DISCARD}` : "";
  return `stowage:${owner.tag}:${owner.uid} ${createdAt} ${readable}`.slice(0, DESCRIPTION_LIMIT - wish.length) + wish;
}

export function asksForDiscard(description: string): boolean {
  return description.toLowerCase().split(/\s+/).includes(DISCARD);
}

export function withDiscard(description: string, discards: boolean): string {
  const rest = description.split(" ").filter((word) => word.toLowerCase() !== DISCARD);
  return [...rest, ...(discards ? [DISCARD] : [])].join(" ");
}

/** A copy of a disk inherits its description, so a mark counts only on a disk whose id follows from it. */
export function readMark(diskId: string, description: string): Mark | undefined {
  const [, tag, uid, createdAt = ""] = MARK.exec(description) ?? [];
  if (!tag || !uid || !GENERATIONS.some((generation) => idOf("disk", { tag, uid }, generation) === diskId)) {
    return undefined;
  }
  return { owner: { tag, uid }, createdAt: Date.parse(createdAt) };
}

const CURRENT_OWNER = / stowage-owner:([^:\s]+):(\S+)/;

/** This mark names its disk, since a copy inherits the description. */
export function readCurrentOwner(diskId: string, description: string): CurrentOwner | undefined {
  const [, id, text] = CURRENT_OWNER.exec(description) ?? [];
  return id === diskId ? parseCurrentOwner(text) : undefined;
}

export function withCurrentOwner(diskId: string, description: string, owner: CurrentOwner | undefined): string {
  const mark = owner ? ` stowage-owner:${diskId}:${currentOwnerText(owner)}` : "";
  const ending = asksForDiscard(description) ? `${mark} ${DISCARD}` : mark;
  const rest = description.replace(CURRENT_OWNER, "").replace(` ${DISCARD}`, "");
  return rest.slice(0, DESCRIPTION_LIMIT - ending.length) + ending;
}

/** A clone, or a copy that stands for a snapshot. The engine chooses its id, so its alias is its mark. */
export interface CopyMark {
  owner: Owner;
  /** The disk that it is a snapshot of. */
  snapshotOf?: string;
  /** Epoch milliseconds. Absent until the copy is finished and has a description of its own. */
  finishedAt?: number;
}

const COPY_ALIAS = /^stowage-(?:clone|snapshot-([\da-f-]{36}))-([\da-f]{8})-([\da-f-]{36})$/;
const COPY_MARK = /^stowage-copy:(\S+):(\S+) (\S+)/;

export function copyAliasOf({ owner: { tag, uid }, snapshotOf }: CopyMark): string {
  return `stowage-${snapshotOf ? `snapshot-${snapshotOf}` : "clone"}-${tag}-${uid}`;
}

export function describeCopy(
  { id, discards }: { id: string; discards: boolean },
  { uid }: Owner,
  time = new Date().toISOString(),
): string {
  return `stowage-copy:${uid}:${id} ${time}${discards ? ` ${DISCARD}` : ""}`;
}

/** An administrator's copy of a copy has the same alias, but its description names the disk that it came from. */
export function readCopyMark(diskId: string, alias: string, description: string): CopyMark | undefined {
  const [, snapshotOf, tag, uid] = COPY_ALIAS.exec(alias) ?? [];
  if (!tag || !uid) return undefined;
  const [, describedUid, describedId, time = ""] = COPY_MARK.exec(description) ?? [];
  if (describedUid !== uid) return { owner: { tag, uid }, snapshotOf };
  return describedId === diskId ? { owner: { tag, uid }, snapshotOf, finishedAt: Date.parse(time) || 0 } : undefined;
}
