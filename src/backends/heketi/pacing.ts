const REMEMBERED_JOBS = 8;
const DENSE_GAP_MS = 3;
const SPARSE_GAP_MS = 50;
const LONGEST_GAP_MS = 1_000;

/**
 * When to poll one type of job. A permit goes unused from a job's end until the poll that sees it, so polls are dense
 * where recent jobs ended and thin out on either side.
 */
export class Pacing {
  readonly #recentMs: number[] = [];

  record(durationMs: number): void {
    if (this.#recentMs.push(durationMs) > REMEMBERED_JOBS) this.#recentMs.shift();
  }

  /** The wait before the next poll of a job of this age. */
  gapMs(ageMs: number, polls: number): number {
    const recent = this.#recentMs.length > 0 ? this.#recentMs : [0];
    const [shortest, longest] = [Math.min(...recent), Math.max(...recent)];
    const untilDense = shortest * 0.99 - DENSE_GAP_MS - ageMs;
    if (untilDense > 0) return Math.min(untilDense, Math.max(SPARSE_GAP_MS, ageMs), LONGEST_GAP_MS);
    if (polls === 0) return 0;
    const spread = Math.min(longest - shortest, ageMs) / 24;
    return Math.min(LONGEST_GAP_MS, Math.max(DENSE_GAP_MS, ageMs / 200, spread, (ageMs - longest) / 8));
  }
}
