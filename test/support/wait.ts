import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/**
 * Polls until `probe` gives something truthy without throwing, and returns that.
 * With no `interval` it slows down as it goes: dozens of tests wait at once, and would starve what they wait for.
 */
export async function until(what, probe, { timeout = 60_000, interval } = {}) {
  const [began, end] = [Date.now(), Date.now() + timeout];
  const pause = () => sleep(interval ?? Math.min(500, 25 + (Date.now() - began) / 5));
  for (let problem; ; await pause()) {
    try {
      const result = await probe();
      if (result) return result;
    } catch (error) {
      problem = error;
    }
    if (Date.now() > end) throw new Error(`Timed out waiting for ${what}${problem ? `: ${problem.message}` : ""}`);
  }
}
