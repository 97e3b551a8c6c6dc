/** Runs one piece of work at a time for each key, in order of arrival. */
export class Turns {
  readonly #last = new Map<string, Promise<unknown>>();

  /** Work whose caller has given up by its turn is dropped. Work that has begun keeps the turn until it ends. */
  take<T>(key: string, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    const result = (this.#last.get(key) ?? Promise.resolve()).then(() => {
      signal.throwIfAborted();
      return work();
    });
    const leave = (): void => {
      if (this.#last.get(key) === ended) this.#last.delete(key);
    };
    const ended = result.then(leave, leave);
    this.#last.set(key, ended);
    return result;
  }

  /** Resolves when the work now queued has ended. */
  async idle(): Promise<void> {
    await Promise.all(this.#last.values());
  }
}
