import { UNINTERRUPTED } from "../../base/async.ts";
import { SharedRead } from "../shared/shared-read.ts";
import { Domains } from "./domains.ts";
import type { Engine } from "./engine.ts";
import { listDisks } from "./resources.ts";

/** A search makes the engine load every disk that it has, so it is made rarely, and only when many callers wait. */
const REST_MS = 1_000;
const MOST_READ_ONE_BY_ONE = 4;

/** One login to an engine, with the reads that all its callers share. */
export interface Inventory {
  engine: Engine;
  domains: Domains;
  /** The ids of disks that need not be read yet, because they are still locked. It may lack any of them. */
  lockedDisks: SharedRead<Set<string>>;
}

export function inventoryOf(engine: Engine): Inventory {
  const lockedDisks = new SharedRead(REST_MS, async ({ length }) => {
    if (length <= MOST_READ_ONE_BY_ONE) return new Set<string>();
    const listing = await listDisks(engine, { signal: UNINTERRUPTED }, "status=locked").catch(() => undefined);
    return new Set(listing?.items.filter(({ status }) => status === "locked").map(({ id }) => id));
  });
  return { engine, domains: new Domains(engine), lockedDisks };
}
