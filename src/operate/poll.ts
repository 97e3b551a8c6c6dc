import { sleep } from "../base/async.ts";

const POLL_MS = 200;

/** Looks until there is an answer. It resolves with `undefined` after the time-out or the interrupt. */
export async function poll<T>(
  { timeoutMs, interrupt }: { timeoutMs: number; interrupt?: AbortSignal },
  look: () => Promise<T | undefined | false>,
): Promise<T | undefined> {
  for (
    const end = performance.now() + timeoutMs;
    performance.now() < end && !interrupt?.aborted;
    await sleep(POLL_MS)
  ) {
    const answer = await look();
    if (answer) return answer;
  }
  return undefined;
}
