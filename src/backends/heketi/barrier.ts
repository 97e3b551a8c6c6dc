import type { Attempt } from "../backend.ts";
import type { Timing } from "../shared/polling.ts";
import { refusedFrom } from "./clock.ts";
import { OPERATION_LIST } from "./diagnosis.ts";
import { OPERATIONS_TIMING, type Operation, type Operations } from "./operations.ts";

/**
 * Heketi counts a request one database write before it lists it. Some work, such as taking a node offline, is counted
 * and never listed, so a difference that lasts this long is not caused by a volume's operation.
 */
const LONGEST_UNLISTED_MS = 30_000;

/**
 * Tells when an earlier request can no longer take effect: its deadline is over, and the operations that were running
 * then and could be that request have ended.
 */
export class Barrier {
  readonly #operations: Operations;
  readonly #deadline: number;
  readonly #matters: (operation: Operation) => Promise<boolean>;
  /**
   * The operations to wait for. They are chosen once, so that operations that start later cannot make the wait endless.
   */
  #awaited: Set<string> | undefined;
  #incompleteSince: number | undefined;

  constructor(operations: Operations, { deadline }: Attempt, matters: (operation: Operation) => Promise<boolean>) {
    this.#operations = operations;
    this.#deadline = deadline;
    this.#matters = matters;
  }

  /** What there is still to wait for, in words for the user; `undefined` once the barrier has passed. */
  async obstacle(signal: AbortSignal): Promise<string | undefined> {
    const deadline = this.#deadline;
    const inTransit = "An earlier request may still reach Heketi. Waiting a few seconds, until it has expired.";
    const atWork = `Heketi may still be working on an earlier request. Waiting for its running operations; if this lasts, see ${OPERATION_LIST}.`;
    if (this.#operations.msUntilPast(deadline) > 0) return inTransit;
    const { date, running, complete } = await this.#operations.snapshot(signal);
    if (date < refusedFrom(deadline)) return inTransit;
    // This is checked on every poll, because an operation that Heketi retries leaves the list for a moment.
    this.#incompleteSince = complete ? undefined : (this.#incompleteSince ?? performance.now());
    if (this.#incompleteSince && performance.now() - this.#incompleteSince < LONGEST_UNLISTED_MS) return atWork;
    if (!this.#awaited) {
      const mattering = await Promise.all(running.map(this.#matters));
      this.#awaited = new Set(running.filter((_, index) => mattering[index]).map(({ id }) => id));
    }
    return running.some(({ id }) => this.#awaited?.has(id)) ? atWork : undefined;
  }

  /** One poll falls on the moment at which the deadline has passed. */
  readonly timing: Partial<Timing> = {
    ...OPERATIONS_TIMING,
    gapMs: (polls) => {
      const untilPast = this.#operations.msUntilPast(this.#deadline);
      return Math.min(OPERATIONS_TIMING.gapMs(polls), untilPast > 0 ? untilPast : Infinity);
    },
  };
}
