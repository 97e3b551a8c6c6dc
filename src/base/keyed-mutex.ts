import { abortable } from "./async.ts";

/** Runs one piece of work at a time for each key, in order of arrival. */
export class KeyedMutex {
  readonly #last = new Map<string, Promise<unknown>>();

  /** Work whose caller gives up before its turn is dropped. Work that has begun keeps the lock until it ends. */
  run<T>(key: string, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    const ahead = this.#last.get(key) ?? Promise.resolve();
    const result = abortable(ahead, signal).then(work);
    const ended: Promise<void> = Promise.allSettled([ahead, result]).then(() => {
      if (this.#last.get(key) === ended) this.#last.delete(key);
    });
    this.#last.set(key, ended);
    return result;
  }

  /** Resolves when the work now queued has ended. */
  async idle(): Promise<void> {
    await Promise.all(this.#last.values());
  }
}
