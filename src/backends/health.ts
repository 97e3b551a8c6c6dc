import { abortable } from "../base/async.ts";

/** One try for all who ask at the same time. A failure also answers those who ask within `failedForMs` of it. */
export function sharedProbe<T>(failedForMs: number, probe: () => Promise<T>): (signal: AbortSignal) => Promise<T> {
  let current: Promise<T> | undefined;
  const forget = (): void => (current = undefined);
  return (signal) => {
    if (!current) {
      current = probe();
      current.then(forget, () => setTimeout(forget, failedForMs).unref());
    }
    return abortable(current, signal);
  };
}
