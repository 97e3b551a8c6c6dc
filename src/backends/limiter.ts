import { abortable, deferred, type Deferred } from "../base/async.ts";

/** Lanes take turns. `retry` is for deletes that have failed before, and is kept narrow. */
export type Lane = "create" | "delete" | "retry";

/** One job's place in the queue, and then its leave to run. */
export interface Permit {
  /** How many jobs were waiting or running when it joined; 0 when it need not wait. */
  readonly ahead: number;
  /** Resolves shortly before its turn, so that the job's bookkeeping overlaps the job before it. */
  near(signal: AbortSignal): Promise<void>;
  /** Resolves when the job may run. Call `near` first. */
  take(signal: AbortSignal): Promise<void>;
  /** Gives up the permit or the place. It may be called more than once. */
  release(): void;
}

interface Ticket {
  lane: Lane;
  called: Deferred<void>;
  granted: Deferred<void>;
  heldSince?: number;
  timers: NodeJS.Timeout[];
}

const RETRY_LANE_WIDTH = 2;
const LEAD_MS = 150;
const OVERDUE_AFTER_MS = 1_500;

/** Limits the jobs in flight at one back end. The limit drops when the back end says it is busy, and creeps back. */
export class Limiter {
  readonly #ceiling: number;
  #limit: number;
  #typicalMs = 0;
  readonly #waiting = new Map<Lane, Set<Ticket>>();
  /** Called or holding. */
  readonly #admitted = new Set<Ticket>();
  readonly #taking = new Set<Ticket>();
  readonly #holding = new Set<Ticket>();
  readonly #endingSoon = new Set<Ticket>();
  /** Deletes that seem stuck. They still hold back other deletes, but no creates. */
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
    const ticket: Ticket = { lane, called: deferred(), granted: deferred(), timers: [] };
    const queued = [...this.#waiting.values()].reduce((sum, tickets) => sum + tickets.size, this.#admitted.size);
    this.#waiting.set(lane, (this.#waiting.get(lane) ?? new Set<Ticket>()).add(ticket));
    this.#advance();
    return {
      ahead: queued < this.#limit ? 0 : queued,
      near: (signal) => abortable(ticket.called.promise, signal),
      take: (signal) => {
        if (ticket.heldSince === undefined) this.#taking.add(ticket);
        this.#advance();
        return abortable(ticket.granted.promise, signal);
      },
      release: () => this.#release(ticket),
    };
  }

  #release(ticket: Ticket): void {
    if (this.#holding.has(ticket) || this.#overdue.has(ticket)) {
      const heldMs = performance.now() - (ticket.heldSince ?? 0);
      this.#typicalMs = this.#typicalMs === 0 ? heldMs : 0.8 * this.#typicalMs + 0.2 * heldMs;
      this.#limit = Math.min(this.#ceiling, this.#limit + 1);
    }
    ticket.timers.forEach(clearTimeout);
    this.#waiting.get(ticket.lane)?.delete(ticket);
    this.#overdue.delete(ticket);
    this.#vacate(ticket);
  }

  #vacate(ticket: Ticket): void {
    for (const tickets of [this.#admitted, this.#taking, this.#holding, this.#endingSoon]) tickets.delete(ticket);
    this.#advance();
  }

  #advance(): void {
    for (const ticket of this.#taking) {
      if (this.#holding.size >= this.#limit) break;
      this.#grant(ticket);
    }
    while (this.#admitted.size < this.#limit + this.#endingSoon.size) {
      const ticket = this.#nextInLine();
      if (!ticket) return;
      this.#admitted.add(ticket);
      ticket.called.resolve();
    }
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
    if (this.#overdue.size >= this.#ceiling) return false;
    const retries = [...this.#admitted, ...this.#overdue].filter((ticket) => ticket.lane === "retry");
    return lane === "delete" || retries.length < RETRY_LANE_WIDTH;
  }

  #grant(ticket: Ticket): void {
    this.#taking.delete(ticket);
    this.#holding.add(ticket);
    ticket.heldSince = performance.now();
    ticket.granted.resolve();

    const after = (ms: number, action: () => void): number => ticket.timers.push(setTimeout(action, ms).unref());
    if (this.#typicalMs <= LEAD_MS) this.#endingSoon.add(ticket);
    else {
      after(this.#typicalMs - LEAD_MS, () => {
        this.#endingSoon.add(ticket);
        this.#advance();
      });
    }
    if (ticket.lane === "create") return;
    after(OVERDUE_AFTER_MS + 2 * this.#typicalMs, () => {
      this.#overdue.add(ticket);
      this.#vacate(ticket);
    });
  }
}
