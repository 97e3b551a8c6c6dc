import type { Stored } from "./objects.ts";

/** `before` is absent for a new object, and `after` for a deleted one. */
export type Listener<T> = (key: string, after: T | undefined, before: T | undefined) => void;

/** Objects by key, with indexes and listeners. */
export class ObjectStore<T extends Stored> {
  readonly #items = new Map<string, T>();
  readonly #indexers: Listener<T>[] = [];
  readonly #listeners = new Set<Listener<T>>();

  get(key: string): T | undefined {
    return this.#items.get(key);
  }

  values(): IterableIterator<T> {
    return this.#items.values();
  }

  /** Listens until the signal fires. */
  subscribe(signal: AbortSignal, listener: Listener<T>): void {
    if (signal.aborted) return;
    this.#listeners.add(listener);
    signal.addEventListener("abort", () => this.#listeners.delete(listener), { once: true });
  }

  /** A look-up by derived values, of which an item may have several. */
  index<V>(valuesOf: (item: T) => readonly (V | undefined)[]): (value: V) => readonly T[] {
    const groups = new Map<V | undefined, T[]>();
    const update: Listener<T> = (_, after, before) => {
      for (const value of before ? valuesOf(before) : []) {
        const others = groups.get(value)?.filter((item) => item !== before) ?? [];
        if (others.length > 0) groups.set(value, others);
        else groups.delete(value);
      }
      for (const value of after ? valuesOf(after) : []) {
        if (after && value !== undefined) groups.set(value, (groups.get(value) ?? []).concat(after));
      }
    };
    for (const [key, item] of this.#items) update(key, item, undefined);
    this.#indexers.push(update);
    return (value) => groups.get(value) ?? [];
  }

  protected put(key: string, after: T | undefined): void {
    const before = this.#items.get(key);
    if (after) this.#items.set(key, after);
    else if (!this.#items.delete(key)) return;
    for (const indexer of this.#indexers) indexer(key, after, before);
    for (const listener of this.#listeners) listener(key, after, before);
  }
}
