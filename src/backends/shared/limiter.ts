import { abortable, deferred, type Deferred } from "../../base/async.ts";

/** Lanes take turns. `retry` is for deletes that have failed before, and is kept narrow. */
export type Lane = "create" | "delete" | "retry";

/** One job's place in the queue, and then its permission to run. */
export interface Permit {
  /** How many jobs were waiting or running when it joined; 0 when it need not wait. */
  readonly ahead: number;
  /** Resolves when the job may run. */
  take(signal: AbortSignal): Promise<void>;
  /** Gives up the permit or the place. It may be called more than once. */
  release(): void;
}

interface Ticket {
  lane: Lane;
  granted: Deferred<void>;
  timer?: NodeJS.Timeout;
}

const RETRY_LANE_WIDTH = 2;
const OVERDUE_AFTER_MS = 1_500;

/** Limits the jobs in flight at one back end. The limit drops when the back end says it is busy, and creeps back. */
export class Limiter {
  readonly #ceiling: number;
  #limit: number;
  readonly #waiting = new Map<Lane, Set<Ticket>>();
  readonly #holding = new Set<Ticket>();
  /** Deletes that are slow, whatever they wait for. They still hold back other deletes, but no creates. */
  readonly #overdue = new Set<Ticket>();

  constructor(ceiling: number) {
    this.#ceiling = this.#limit = ceiling;
  }

  get limit(): number {
    return this.#limit;
  }

  /** The back end refused a job as one too many. */
  shrink(): void {
    this.#limit = Math.max(1, Math.min(this.#limit, this.#holding.size) - 1);
  }

  join(lane: Lane): Permit {
    const ticket: Ticket = { lane, granted: deferred() };
    const queued = [...this.#waiting.values()].reduce((sum, tickets) => sum + tickets.size, this.#holding.size);
    this.#waiting.set(lane, (this.#waiting.get(lane) ?? new Set<Ticket>()).add(ticket));
    this.#advance();
    return {
      ahead: queued < this.#limit ? 0 : queued,
      take: (signal) => abortable(ticket.granted.promise, signal),
      release: () => this.#release(ticket),
    };
  }

  #release(ticket: Ticket): void {
    clearTimeout(ticket.timer);
    this.#waiting.get(ticket.lane)?.delete(ticket);
    const hasRun = this.#holding.delete(ticket) || this.#overdue.delete(ticket);
    if (hasRun) this.#limit = Math.min(this.#ceiling, this.#limit + 1);
    this.#advance();
  }

  #advance(): void {
    while (this.#holding.size < this.#limit) {
      const ticket = this.#nextInLine();
      if (!ticket) return;
      this.#holding.add(ticket);
      ticket.granted.resolve();
      if (ticket.lane !== "create") ticket.timer = setTimeout(() => this.#setOverdue(ticket), OVERDUE_AFTER_MS).unref();
    }
  }

  #setOverdue(ticket: Ticket): void {
    this.#holding.delete(ticket);
    this.#overdue.add(ticket);
    this.#advance();
  }

  #nextInLine(): Ticket | undefined {
    for (const [lane, tickets] of this.#waiting) {
      const [ticket] = tickets;
      if (!ticket || !this.#hasRoom(lane)) continue;
      tickets.delete(ticket);
      // Moving the lane to the end of the map makes lanes take turns.
      this.#waiting.delete(lane);
      this.#waiting.set(lane, tickets);
      return ticket;
    }
    return undefined;
  }

  #hasRoom(lane: Lane): boolean {
    if (lane === "create") return true;
    const deletes = [...this.#holding, ...this.#overdue].filter((ticket) => ticket.lane !== "create");
    const retries = deletes.filter((ticket) => ticket.lane === "retry");
    return deletes.length < this.#ceiling && (lane === "delete" || retries.length < RETRY_LANE_WIDTH);
  }
}
