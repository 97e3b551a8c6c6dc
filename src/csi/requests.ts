// The fields that requests of both services share.
import * as z from "zod/mini";
import type { AccessMethod } from "../access/access.ts";
import { ANY_FS_TYPE } from "../access/modes.ts";
import { clean, excerpt } from "../base/text.ts";
import { DISK_FS_TYPES, type DiskFsType } from "../host/formatting.ts";

export const Text = z
  .pipe(z.string(), z.transform(clean))
  .check(z.minLength(1, "is missing"), z.maxLength(1024, "is longer than 1024 characters"));
export const TextMap = z.record(z.string(), z.string());

const Bytes = z._default(z.number().check(z.minimum(0, "is negative")), 0);
/** 0 stands for no bound. */
export const Range = z.object({ requiredBytes: Bytes, limitBytes: Bytes });
export type Range = z.infer<typeof Range>;

const MODES = [
  "SINGLE_NODE_WRITER",
  "SINGLE_NODE_READER_ONLY",
  "SINGLE_NODE_SINGLE_WRITER",
  "SINGLE_NODE_MULTI_WRITER",
  "MULTI_NODE_READER_ONLY",
  "MULTI_NODE_SINGLE_WRITER",
  "MULTI_NODE_MULTI_WRITER",
] as const;

export const Capability = z
  .object({
    block: z.optional(z.object({})),
    mount: z.optional(z.object({ fsType: z.optional(z.string()), mountFlags: z.array(z.string()) })),
    accessMode: z.object({ mode: z.enum(MODES, "is missing or unknown") }),
  })
  .check(z.refine(({ block, mount }) => !block !== !mount, "must be either block or mount"));
export type Capability = z.infer<typeof Capability>;

interface Objection {
  cause: string;
  fix: string;
}

export function isReaderOnly({ accessMode }: Capability): boolean {
  return accessMode.mode.endsWith("READER_ONLY");
}

/** Empty if the request leaves the type to the disk. */
function fsTypeOf({ mount }: Capability): string {
  const fsType = clean(mount?.fsType ?? "").toLowerCase();
  return fsType === ANY_FS_TYPE ? "" : fsType;
}

export function diskFsTypeOf(capability: Capability): DiskFsType | undefined {
  return DISK_FS_TYPES.find((type) => type === fsTypeOf(capability));
}

/** Why no node could mount a volume in this way. */
export function objectionToMounting(capability: Capability, access: AccessMethod): Objection | undefined {
  if (access.isSharedFileSystem) {
    // Any file system type is let through: orchestrators fill in ext4 where the user gave none.
    return capability.block && { cause: "a Gluster volume is not a block device", fix: "Mount it as a file system." };
  }
  const { mode } = capability.accessMode;
  if (capability.mount && mode.startsWith("MULTI_NODE") && !isReaderOnly(capability)) {
    return {
      cause: `a disk's file system serves one node at a time, not ${mode}`,
      fix: "Use a single-node access mode, or a raw block volume.",
    };
  }
  if (!fsTypeOf(capability) || diskFsTypeOf(capability)) return undefined;
  const cause = `file system "${excerpt(fsTypeOf(capability), 40)}" is not supported`;
  return { cause, fix: "Use ext4 or xfs, or else ext3." };
}
