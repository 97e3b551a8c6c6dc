import { setMaxListeners } from "node:events";

/** Leave to work: a signal to stop by, and a check to make straight before each outward change. */
export interface LeaderContext {
  signal: AbortSignal;
  assertHeld(): void;
  end(): void;
}

/** One unbroken spell as leader. It lapses unless it is extended. */
export class Leadership {
  readonly #ending = new AbortController();
  #until = 0;
  #timer?: NodeJS.Timeout;

  /** `until` is on the clock of `performance.now()`. */
  constructor(until: number) {
    this.#expireAt(until);
  }

  get signal(): AbortSignal {
    return this.#ending.signal;
  }

  /** Reads the clock, because a process that was paused runs on for a while before its timers fire. */
  get held(): boolean {
    if (performance.now() >= this.#until) this.end();
    return !this.signal.aborted;
  }

  /** A stretch of work that can be called off without giving up the Lease, and ends with the term at the latest. */
  newContext(): LeaderContext {
    const ending = new AbortController();
    const end = (): void => {
      this.signal.removeEventListener("abort", end);
      ending.abort();
    };
    setMaxListeners(0, ending.signal);
    this.signal.addEventListener("abort", end);
    const assertHeld = (): void => {
      if (!this.held) end();
      ending.signal.throwIfAborted();
    };
    return { signal: ending.signal, assertHeld, end };
  }

  extend(until: number): void {
    if (this.held) this.#expireAt(until);
  }

  end(): void {
    clearTimeout(this.#timer);
    this.#ending.abort();
  }

  #expireAt(until: number): void {
    this.#until = until;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.end(), until - performance.now());
  }
}
