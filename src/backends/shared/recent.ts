import { abortable } from "../../base/async.ts";

/** A read whose result all callers share for a while. A failure is not kept. */
export class Recent<T> {
  readonly #lifetimeMs: number;
  readonly #read: () => Promise<T>;
  #latest?: { at: number; result: Promise<T> };

  constructor(lifetimeMs: number, read: () => Promise<T>) {
    this.#lifetimeMs = lifetimeMs;
    this.#read = read;
  }

  get(signal: AbortSignal): Promise<T> {
    if (!this.#latest || performance.now() - this.#latest.at > this.#lifetimeMs) {
      const latest = (this.#latest = { at: performance.now(), result: this.#read() });
      latest.result.catch(() => this.#latest === latest && this.forget());
    }
    return abortable(this.#latest.result, signal);
  }

  forget(): void {
    this.#latest = undefined;
  }
}
