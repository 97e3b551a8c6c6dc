import { setMaxListeners } from "node:events";
import { setTimeout } from "node:timers/promises";
import type { LimitFunction } from "p-limit";
import pMap from "p-map";

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return setTimeout(Math.max(0, ms), undefined, { signal });
}

/** Sleeps, and throws the signal's own reason. */
export function pause(ms: number, signal: AbortSignal): Promise<void> {
  return abortable(sleep(ms, signal), signal);
}

/** Exponential back-off with jitter. `failures` counts from 1. */
export function backOffMs(failures: number, firstMs: number, mostMs: number): number {
  return Math.min(mostMs, firstMs * 2 ** (failures - 1)) * (0.75 + Math.random() / 4);
}

/** Stops waiting when the signal fires. The work itself goes on, since other callers may share it. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(signal.reason);
    if (signal.aborted) stop();
    else signal.addEventListener("abort", stop, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", stop));
  });
}

/** Runs `work` in its turn. The signal ends the wait for that turn; work that has begun is awaited to its end. */
export function inTurn<T>(limit: LimitFunction, signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
  const unlessCalledOff = (): Promise<T> => {
    signal?.throwIfAborted();
    return work();
  };
  // Most calls do not wait, and need no listener.
  if (!signal || limit.activeCount < limit.concurrency) return limit(unlessCalledOff);
  const permit = deferred();
  const result = limit(() => {
    permit.resolve();
    return unlessCalledOff();
  });
  return Promise.all([abortable(permit.promise, signal), result]).then(([, value]) => value);
}

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
  reject(reason: unknown): void;
}

export function deferred<T = void>(): Deferred<T> {
  let settle!: Omit<Deferred<T>, "promise">;
  const promise = new Promise<T>((resolve, reject) => (settle = { resolve, reject }));
  return { promise, ...settle };
}

/** For work that ends only by its own deadline, or with the process. */
export const UNINTERRUPTED = new AbortController().signal;
setMaxListeners(0, UNINTERRUPTED);

/** `pMap`, with the work last, where a long function reads well. A failure starts no further work. */
export function mapLimited<T, R>(items: Iterable<T>, concurrency: number, work: (item: T) => Promise<R>): Promise<R[]> {
  return pMap(items, work, { concurrency });
}
