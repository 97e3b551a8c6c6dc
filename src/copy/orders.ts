// What `stowage move` and its two pods tell each other.
import * as z from "zod/mini";

export const PORT = 8873;
export const KEY_VARIABLE = "MOVE_KEY";
export const VOLUME_PATH = "/data";
export const ORDERS_PATH = "/etc/stowage/orders";

/** An annotation on the receiving pod, which kubelet shows to it as a file. */
export const Orders = z.object({
  host: z.string(),
  port: z.int(),
  pass: z.enum(["first", "last"]),
  /** `compare` writes nothing, and fails on a difference. */
  mode: z.enum(["copy", "compare"]),
  /** A volume that was not made for this move has to be empty. */
  mustBeEmpty: z.boolean(),
});

/** A line in the receiving pod's log. */
export const Progress = z.object({
  doing: z.string(),
  bytes: z.optional(z.number()),
  bytesPerSecond: z.optional(z.number()),
  secondsLeft: z.optional(z.number()),
});

/** The termination message of a pass that has failed. */
export const PassFailure = z.object({
  code: z.enum(["NoSpace", "Conflict", "Refused", "Unreachable", "Internal"]),
  message: z.string(),
  fix: z.string(),
});

export type Orders = z.infer<typeof Orders>;
export type Progress = z.infer<typeof Progress>;
export type PassFailure = z.infer<typeof PassFailure>;
