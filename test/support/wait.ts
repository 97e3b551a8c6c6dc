import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/** Polls until `probe` gives something truthy without throwing, and returns that. */
export async function until(what, probe, { timeout = 60_000, interval = 25 } = {}) {
  const end = Date.now() + timeout;
  for (let problem; ; await sleep(interval)) {
    try {
      const result = await probe();
      if (result) return result;
    } catch (error) {
      problem = error;
    }
    if (Date.now() > end) throw new Error(`Timed out waiting for ${what}${problem ? `: ${problem.message}` : ""}`);
  }
}
