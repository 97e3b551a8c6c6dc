import { Failure } from "../base/failure.ts";

/** The lowest group id in the range that nothing has taken. */
export function freeGid({ min, max }: { min: number; max: number }, isTaken: (gid: number) => boolean): number {
  for (let gid = min; gid <= max; gid++) if (!isTaken(gid)) return gid;
  throw new Failure("NoSpace", `every group id from ${min} to ${max} is in use`, {
    fix: "Widen gidMin and gidMax, or delete a volume that is no longer needed.",
  });
}
