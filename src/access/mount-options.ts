// The mount options of classes and PVs.
import { excerpt } from "../base/text.ts";

/** An entry may hold several options. Commas inside double quotes belong to an SELinux context. */
export function splitOptions(entry: string): string[] {
  return (entry.match(/(?:[^,"]|"[^"]*"|")+/g) ?? []).map((option) => option.trim()).filter(Boolean);
}

/** Options that ext3, ext4 and xfs all take. Any other can make a mount of the wrong type fail. */
const COMMON_OPTION =
  /^(defaults|r[ow]|a?sync|dirsync|(no)?(atime|diratime|relatime|strictatime|lazytime|dev|exec|suid|discard|grpid)|nosymfollow|(fs|def|root)?context=.*)$/;

export interface FileSystem {
  fsType?: string;
  mountOptions?: readonly string[];
}

/**
 * The terms of a PV whose disk already holds a file system of type `fsType`. The class's mount options were written for
 * the class's own type, so with any other type those that may not suit it are `leftOut`.
 */
export function withFsType(ofClass: FileSystem, fsType: string): FileSystem & { leftOut: string[] } {
  const options = ofClass.mountOptions?.flatMap(splitOptions) ?? [];
  const leftOut = fsType === ofClass.fsType ? [] : options.filter((option) => !COMMON_OPTION.test(option));
  const mountOptions = leftOut.length > 0 ? options.filter((one) => !leftOut.includes(one)) : ofClass.mountOptions;
  return { fsType, mountOptions, leftOut };
}

/** Names only the options, because their values may be secret. */
export function describeLeftOut(leftOut: readonly string[]): string {
  const names = leftOut.map((option) => option.replace(/=.*/s, "")).join(", ");
  return `the PV does not get the class's mount options ${excerpt(names)}, which may not suit the volume's file system`;
}
