import pLimit from "p-limit";
import { inTurn } from "../base/async.ts";

/**
 * - `lease`: never queued.
 * - `work`: what a claim or a pod is waiting for.
 * - `notice`: warnings and notes, which must be prompt but must not crowd out work.
 * - `routine`: deferred writes.
 */
export type Lane = "lease" | "work" | "notice" | "routine";

const WIDTH = 16;
/** A pause this long means that a burst is over, Kubernetes' own binding of its claims included. */
const LULL_MS = 50;
/** Half of the 10 s within which a deferred write is promised, so that a burst's worth has time to go out. */
const LONGEST_DEFERRAL_MS = 5_000;

/** Decides which request to the API server goes next. */
export class RequestPriority {
  readonly #lanes = { lease: pLimit(Infinity), work: pLimit(WIDTH), notice: pLimit(4), routine: pLimit(Infinity) };
  readonly #deferred = new Set<{ write(): Promise<void>; since: number }>();
  #running = 0;
  /** When work last ended, or a write was last put off, as one is for each claim that binds. */
  #busyAt = 0;
  #timer?: NodeJS.Timeout;

  run<T>(lane: Lane, signal: AbortSignal | undefined, request: () => Promise<T>): Promise<T> {
    const result = inTurn(this.#lanes[lane], signal, request);
    return lane === "work" ? result.finally(() => (this.#busyAt = performance.now())) : result;
  }

  /** Runs a write that holds nobody up in the next lull, or once it has waited long enough. It must not reject. */
  defer(write: () => Promise<void>): void {
    this.#busyAt = performance.now();
    this.#deferred.add({ write, since: this.#busyAt });
    this.#runLater();
  }

  #runDeferred(): void {
    for (const entry of this.#deferred) {
      if (this.#running >= WIDTH) return;
      const now = performance.now();
      const isLull = this.#lanes.work.activeCount === 0 && now - this.#busyAt >= LULL_MS;
      if (!isLull && now - entry.since < LONGEST_DEFERRAL_MS) return this.#runLater();
      this.#deferred.delete(entry);
      this.#running++;
      void entry.write().finally(() => {
        this.#running--;
        this.#runDeferred();
      });
    }
  }

  #runLater(): void {
    if (this.#timer) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#runDeferred();
    }, LULL_MS / 2);
  }
}
