// A disk, as vCenter describes it and as the port shows it.
import * as z from "zod/mini";
import { MIB } from "../../base/quantity.ts";
import type { CurrentOwner, Owner, Volume } from "../backend.ts";
import type { Datastore } from "./datastores.ts";
import type { DiskIdentity } from "./devices.ts";
import { ownerOf, parseFile, readName } from "./identity.ts";
import { chainOf, flag, integer, many, wrappedId } from "./shapes.ts";
import type { Session } from "./vcenter.ts";
import type { Fields } from "./xml.ts";

/** A snapshot moves a disk on to a new file, whose parent is the file that it had before. */
const BackingFile = z.object({
  filePath: z.string(),
  provisioningType: z.optional(z.string()),
  keyId: z.optional(z.unknown()),
  get parent() {
    return z.optional(BackingFile);
  },
});

export const VStorageObject = z.object({
  config: z.object({
    id: wrappedId,
    name: z.string(),
    capacityInMB: integer,
    keepAfterDeleteVm: z.optional(flag),
    changedBlockTrackingEnabled: z.optional(flag),
    consumerId: many(wrappedId),
    backing: BackingFile,
  }),
});
export type VStorageObject = z.infer<typeof VStorageObject>;

export const DiskSnapshot = z.object({ id: wrappedId, createTime: z.string(), description: z.optional(z.string()) });
export type DiskSnapshot = z.infer<typeof DiskSnapshot>;

export interface Disk extends DiskIdentity {
  /** The name under which the caller asked for the disk: a first-class disk's id, or a path. */
  id: string;
  name: string;
  owner?: Owner;
  currentOwner?: CurrentOwner;
  path: string;
  /** The files that it had before its snapshots. */
  parentPaths?: string[];
  /** The paths under which VMware's CSI driver registered it. It may have moved since. */
  registeredPaths?: readonly string[];
  /** Its datastore. The free space and the hosts in it may be out of date. */
  datastore: Datastore;
  /** 0 for a plain VMDK, whose size vCenter does not tell. */
  bytes: number;
  isThin: boolean;
  isEncrypted?: boolean;
  tracksChanges: boolean;
  /** It lacks `keepAfterDeleteVm`, so deleting a VM that has it attached would delete it too. */
  goesWithVm?: boolean;
  /** The ids of the VMs that vCenter records as using it, including VMs that this user may not see. */
  consumers: string[];
}

export function diskOf({ config }: VStorageObject, datastore: Datastore): Disk {
  const { name, currentOwner } = readName(config.name);
  const files = chainOf(config.backing);
  return {
    id: config.id,
    firstClassId: config.id,
    name,
    owner: ownerOf(name),
    currentOwner,
    path: config.backing.filePath,
    parentPaths: files.slice(1).map(({ filePath }) => filePath),
    datastore,
    bytes: config.capacityInMB * MIB,
    // The files that snapshots add are sparse, so the oldest file tells the disk's format.
    isThin: (files.findLast((file) => file.provisioningType)?.provisioningType ?? "thin") === "thin",
    isEncrypted: config.backing.keyId !== undefined,
    tracksChanges: config.changedBlockTrackingEnabled ?? false,
    goesWithVm: config.keepAfterDeleteVm !== true,
    consumers: config.consumerId,
  };
}

/** The fields of a request about one first-class disk. `rest` are those that follow its id and datastore. */
export function about(
  { firstClassId: id, datastore }: Pick<Disk, "firstClassId" | "datastore">,
  rest?: Fields,
): (session: Session) => Fields {
  return (session) => ({ _this: session.vStorageObjectManager, id: { id }, datastore: datastore.ref, ...rest });
}

/** The same for a plain VMDK. */
export function aboutFile({ path, datastore }: Pick<Disk, "path" | "datastore">): (session: Session) => Fields {
  return (session) => ({ _this: session.virtualDiskManager, name: path, datacenter: datastore.datacenter });
}

export function aliasesOf({ id, firstClassId, name, path, parentPaths = [], registeredPaths = [] }: Disk): string[] {
  const names = [firstClassId ?? id, path, ...parentPaths, ...registeredPaths, parseFile(name)?.path ?? id];
  return [...new Set(names)].filter((alias) => alias !== id);
}

export function volumeOf(disk: Disk): Volume {
  const { id, name, owner, currentOwner, bytes, datastore } = disk;
  return {
    id,
    name,
    location: datastore.url,
    bytes,
    ...(owner && { owner }),
    ...(currentOwner && { currentOwner }),
    access: { kind: "disk" },
    aliases: aliasesOf(disk),
  };
}
