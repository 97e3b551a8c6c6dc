/** How far a glance lets two clocks differ. */
const CLOCK_SKEW_MS = 60_000;

export interface Lock {
  key: string;
  holder: string;
  /** Epoch milliseconds on the holder's clock. */
  renewedAt: number;
  durationMs: number;
}

/** Tells whether locks are being renewed, by when each was seen to change, so that it needs no common clock. */
export class Liveness {
  readonly #seen = new Map<string, { state: string; expiresAt: number }>();
  readonly #skewMs: number;

  /** `atAGlance` takes a lock with an old timestamp for dead until it changes, for a caller that cannot wait. */
  constructor({ atAGlance = false } = {}) {
    this.#skewMs = atAGlance ? CLOCK_SKEW_MS : Infinity;
  }

  /** Call it on every change of the lock, so that the change is timed from when it happened. */
  remainingMs(lock: Lock): number {
    const state = `${lock.holder} ${lock.renewedAt}`;
    let seen = this.#seen.get(lock.key);
    if (seen?.state !== state) {
      const longDead = !seen && Date.now() - lock.renewedAt > lock.durationMs + this.#skewMs;
      seen = { state, expiresAt: longDead ? 0 : performance.now() + lock.durationMs };
      this.#seen.set(lock.key, seen);
    }
    return Math.max(0, seen.expiresAt - performance.now());
  }

  forget(key: string): void {
    this.#seen.delete(key);
  }
}
