import { abortable, deferred, type Deferred } from "../../base/async.ts";
import type { JobQueue, Lane, Permit } from "../backend.ts";

interface Ticket {
  lane: Lane;
  granted: Deferred<void>;
  timer?: NodeJS.Timeout;
}

const RETRY_LANE_WIDTH = 2;
const SLOW_DELETE_MS = 1_500;

/** Limits the jobs in flight at one back end. The limit drops when the back end says it is busy, and creeps back. */
export class Limiter implements JobQueue {
  readonly #ceiling: number;
  readonly #slowCreateMs?: number;
  #limit: number;
  readonly #waiting = new Map<Lane, Set<Ticket>>();
  readonly #holding = new Set<Ticket>();
  /** Slow jobs, which no longer count against creates. A slow delete still counts against other deletes. */
  readonly #overdue = new Set<Ticket>();

  /** Without `slowCreateMs`, a create counts against the limit for as long as it runs. */
  constructor(ceiling: number, slowCreateMs?: number) {
    this.#slowCreateMs = slowCreateMs;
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
      const slowMs = ticket.lane === "create" ? this.#slowCreateMs : SLOW_DELETE_MS;
      if (slowMs) ticket.timer = setTimeout(() => this.#setOverdue(ticket), slowMs).unref();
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
