// What a call tells the user while it waits.
import type { Call } from "../backend.ts";

/** Leaves enough time for the event to reach the claim within a second. */
const EXPLAIN_AFTER_MS = 650;

/** Tells the user what `work` is, if it turns out to be slow. */
export async function explained<T>(call: Call, message: string, work: Promise<T>): Promise<T> {
  const timer = setTimeout(() => call.progress?.(message), EXPLAIN_AFTER_MS);
  try {
    return await work;
  } finally {
    clearTimeout(timer);
  }
}

/** The same call, but a message is passed on only when it differs from the last. */
export function withoutRepeats<C extends Call>(call: C): C {
  let last: string | undefined;
  const progress = (message: string): void => {
    if (message !== last) call.progress?.((last = message));
  };
  return { ...call, progress };
}
