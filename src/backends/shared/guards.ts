// Checks that run just before a request that could cost data.
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { RemovalRef, VolumeRef } from "../backend.ts";

/** How old a check may be when the request that rests on it is sent. */
const CHECK_LIFETIME_MS = 250;

/**
 * Makes the guard of a request. Call it straight after the checks that `recheck` repeats. The guard runs `confirm`,
 * which can wait for the Kubernetes API. If the checks have grown old by then, it runs them and `confirm` once more.
 */
export function freshGuard(confirm: () => Promise<void>, recheck?: () => Promise<unknown>): () => Promise<void> {
  const checkedAt = performance.now();
  return async () => {
    await confirm();
    if (performance.now() - checkedAt < CHECK_LIFETIME_MS) return;
    await recheck?.();
    await confirm();
  };
}

/** Refuses a volume that has another name than the recorded one, since the recorded id may be someone else's. */
export function requireName({ id, name }: Pick<VolumeRef, "id" | "name">, recorded: RemovalRef, fix: string): void {
  if (recorded.name === undefined || recorded.name === name) return;
  const cause = `volume ${id} is named "${excerpt(name, 140)}", not "${excerpt(recorded.name, 140)}" as recorded`;
  throw new Failure("NotOwned", cause, { fix });
}
