import { UNINTERRUPTED } from "../../base/async.ts";
import type { Call } from "../backend.ts";
import { SharedRead } from "../shared/shared-read.ts";
import type { Engine } from "./engine.ts";
import { listDisks } from "./resources.ts";

/** A search makes the engine load every disk that it has, so it is rare, and only for a crowd. */
const REST_MS = 1_000;
const MOST_READ_ONE_BY_ONE = 4;

/** One search for all who wait on long storage tasks. It only spares reads: a search is no proof of anything. */
export class LockedDisks {
  readonly #searches: SharedRead<Set<string>>;

  constructor(engine: Engine) {
    this.#searches = new SharedRead(REST_MS, async ({ length }) => {
      if (length <= MOST_READ_ONE_BY_ONE) return new Set();
      const listing = await listDisks(engine, { signal: UNINTERRUPTED }, "status=locked").catch(() => undefined);
      return new Set(listing?.items.filter(({ status }) => status === "locked").map(({ id }) => id));
    });
  }

  /** False leaves the caller to read the disks. */
  async includesAll(ids: readonly string[], { signal }: Call): Promise<boolean> {
    const locked = await this.#searches.get(undefined, signal);
    return ids.every((id) => locked.has(id));
  }
}
