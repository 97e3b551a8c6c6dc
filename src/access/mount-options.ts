// The mount options of classes and PVs.
import { invalid } from "../base/failure.ts";
import { clean, excerpt } from "../base/text.ts";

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

/** Options with which mount(8) would do something other than mount the volume. */
const OTHER_OPERATIONS =
  /^(r?bind|move|remount|loop|offset|sizelimit|u?helper|nofail|volume-id|x-mount\..*|verity\..*|r?(shared|slave|private|unbindable))(=|$)/i;

/** One option an entry, however they were grouped. It throws for one that the node plugin would not pass on. */
export function parseMountOptions(typed: readonly string[]): string[] {
  const options = typed.flatMap((entry) => splitOptions(clean(entry)));
  for (const option of options) {
    const name = /^[\w.-]*/.exec(option)?.[0].slice(0, 40);
    if (OTHER_OPERATIONS.test(option)) {
      throw invalid(`mount option ${name} would change what is mounted`, "Remove it from the mount options.");
    }
    // No shell reads them, but mount helpers split their arguments at white space.
    if (!/^\w[\w.-]*(=([^\s\p{Cc}"]*|"[^\s\p{Cc}"]*"))?$/u.test(option)) {
      throw invalid(
        `mount option "${name}…" is malformed`,
        "Write each option as name or name=value, with no white space, and with quotes only around a whole value.",
      );
    }
  }
  return options;
}
