// How disks and VMs are named. Stored disks and PVs depend on these spellings, so none may ever change.
import { parseUuid } from "../../base/text.ts";
import type { CurrentOwner, NodeIdentity, Owner } from "../backend.ts";
import { currentOwnerText, parseCurrentOwner } from "../shared/marks.ts";

const OWNED_NAME = /^stowage-([\da-f]{8})-(\S+)$/;
/** The in-tree plugin took a datastore cluster or a folder before the datastore's name, and a file with no extension. */
const FILE_PATH = /^\[(?:[^\]]*\/)?([^\]/]+)\]\s*(\S.*?)(?:\.vmdk)?$/;

export function diskNameOf({ tag, uid }: Owner): string {
  return `stowage-${tag}-${uid}`;
}

export function ownerOf(diskName: string): Owner | undefined {
  const [, tag, uid] = OWNED_NAME.exec(diskName) ?? [];
  return tag && uid ? { tag, uid } : undefined;
}

/** The description of the snapshot from which that owner's clone is made. */
export function temporaryNameOf({ tag, uid }: Owner): string {
  return `stowage-clone-${tag}-${uid}`;
}

export function isTemporary(description: string): boolean {
  return /^stowage-clone-[\da-f]{8}-[\da-f-]{36}$/.test(description);
}

/** A name is the only mark that vCenter lists with a disk, so the current owner is added to its end. */
export function withCurrentOwner(name: string, owner: CurrentOwner | undefined): string {
  return owner ? `${name} @${currentOwnerText(owner)}` : name;
}

export function readName(fullName: string): { name: string; currentOwner?: CurrentOwner } {
  const [, name = "", text] = /^(\S+) @(\S+)$/.exec(fullName) ?? [];
  const currentOwner = ownerOf(name) && parseCurrentOwner(text);
  return currentOwner ? { name, currentOwner } : { name: fullName };
}

export interface DiskFile {
  datastore: string;
  /** As vCenter spells it: `[datastore] folder/name.vmdk`. */
  path: string;
}

export function parseFile(text: string): DiskFile | undefined {
  const [, datastore, file] = FILE_PATH.exec(text.trim()) ?? [];
  return datastore && file ? { datastore, path: `[${datastore}] ${file}.vmdk` } : undefined;
}

/** A first-class disk's id, or the path of a VMDK, which keeps its case. */
export function parseId(text: string): string | undefined {
  return parseUuid(text) ?? parseFile(text)?.path;
}

/** A snapshot's id means something only with its disk's, so the two are joined, as VMware's CSI driver does. */
export function parseSnapshotId(text: string): string | undefined {
  const [disk, snapshot, ...rest] = text.split("+").map(parseUuid);
  return disk && snapshot && rest.length === 0 ? `${disk}+${snapshot}` : undefined;
}

/** The hex digits of a disk's UUID, which vCenter writes with dashes or with spaces. A guest sees them as its WWN. */
export function wwnOf(diskUuid: string): string {
  return diskUuid.replace(/[\s-]/g, "").toLowerCase();
}

export function machineIdsOf({ providerId = "", systemUuid = "" }: NodeIdentity): string[] {
  const stated = parseUuid(/^vsphere:\/\/+(.*)/i.exec(providerId)?.[1] ?? "");
  if (stated) return [stated];
  const uuid = parseUuid(systemUuid);
  if (!uuid) return [];
  // From hardware version 13 on, a guest reads the first three groups in the opposite byte order.
  const reversed = (group: string): string => Buffer.from(group, "hex").reverse().toString("hex");
  const swapped = uuid.split("-").map((group, index) => (index < 3 ? reversed(group) : group));
  return [...new Set([uuid, swapped.join("-")])];
}
