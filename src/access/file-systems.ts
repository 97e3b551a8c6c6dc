// The file systems that the node plugin makes and mounts. The tools go by the same rules.
import type { Failure } from "../base/failure.ts";
import { invalid, onlyFailure } from "../base/failure.ts";
import { clean, excerpt } from "../base/text.ts";
import type { AccessMethod } from "./access.ts";
import { ANY_FS_TYPE } from "./modes.ts";
import { parseMountOptions } from "./mount-options.ts";

export const DISK_FS_TYPES = ["ext4", "ext3", "xfs"] as const;
export type DiskFsType = (typeof DISK_FS_TYPES)[number];

export function diskFsTypeNamed(typed: string | undefined): DiskFsType | undefined {
  return DISK_FS_TYPES.find((type) => type === clean(typed ?? "").toLowerCase());
}

/** Why the plugin would not mount a disk as this type, if it would not. No type means whatever the disk holds. */
export function objectionToFsType(typed: string | undefined): string | undefined {
  const fsType = clean(typed ?? "").toLowerCase();
  if (["", ANY_FS_TYPE].includes(fsType) || diskFsTypeNamed(fsType)) return undefined;
  return `file system "${excerpt(fsType, 40)}" is not supported`;
}

/** Why the node plugin would refuse a PV's file system, if it would. */
export function checkMountable(
  { isSharedFileSystem }: AccessMethod,
  fsType: string | undefined,
  mountOptions: readonly string[] = [],
): Failure | undefined {
  const cause = isSharedFileSystem ? undefined : objectionToFsType(fsType);
  if (cause)
    return invalid(cause, "Copy its files to a claim with ext4 or xfs, while the driver that made it still runs.");
  try {
    return void parseMountOptions(mountOptions);
  } catch (error) {
    return onlyFailure(error);
  }
}
