import { Domains } from "./domains.ts";
import type { Engine } from "./engine.ts";
import { LockedDisks } from "./locked-disks.ts";

/** One login to an engine, with the reads that all its callers share. */
export interface Inventory {
  engine: Engine;
  domains: Domains;
  lockedDisks: LockedDisks;
}

export function inventoryOf(engine: Engine): Inventory {
  return { engine, domains: new Domains(engine), lockedDisks: new LockedDisks(engine) };
}
