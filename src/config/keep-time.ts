// The value of KEEP_DELETED_FOR, and of the class annotation that overrides it.
import { parseDuration } from "../base/duration.ts";

const LONGEST_SECONDS = 3650 * 86_400;

export const KEEP_TIME = "a time with its unit, such as 72h or 7d, of at most ten years, or 0";

export function parseKeepSeconds(typed: string): number | undefined {
  const seconds = parseDuration(typed);
  return seconds !== undefined && seconds <= LONGEST_SECONDS ? seconds : undefined;
}
