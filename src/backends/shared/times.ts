import type { Snapshot } from "../backend.ts";

/** Epoch seconds. It is rounded up, so that a snapshot never seems older than the data that it holds. */
export function secondTaken({ createdAt }: Pick<Snapshot, "createdAt">): number {
  return Math.ceil(createdAt / 1000);
}
