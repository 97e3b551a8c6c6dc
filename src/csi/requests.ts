// The fields that requests of both services share.
import * as z from "zod/mini";
import type { AccessMethod } from "../access/access.ts";
import { diskFsTypeNamed, objectionToFsType, type DiskFsType } from "../access/file-systems.ts";
import { clean } from "../base/text.ts";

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

export function diskFsTypeOf({ mount }: Capability): DiskFsType | undefined {
  return diskFsTypeNamed(mount?.fsType);
}

/** Why no node could mount a volume in this way. `isExclusive` says that it is attached to one node at a time. */
export function objectionToMounting(
  capability: Capability,
  access: AccessMethod,
  isExclusive = false,
): Objection | undefined {
  if (access.isSharedFileSystem) {
    // Any file system type is let through: orchestrators fill in ext4 where the user gave none.
    return capability.block && { cause: "a Gluster volume is not a block device", fix: "Mount it as a file system." };
  }
  const { mode } = capability.accessMode;
  if (capability.mount && mode.startsWith("MULTI_NODE") && !isReaderOnly(capability) && !isExclusive) {
    return {
      cause: `a disk's file system serves one node at a time, not ${mode}`,
      fix: "Use a single-node access mode, or a raw block volume.",
    };
  }
  const cause = objectionToFsType(capability.mount?.fsType);
  return cause ? { cause, fix: "Use ext4 or xfs, or else ext3." } : undefined;
}
