import { abortable, deferred, type Deferred } from "../base/async.ts";

/**
 * - `lease`: never queued.
 * - `work`: what a claim is waiting for.
 * - `notice`: warnings, which must be prompt but must not crowd out work.
 * - `later`: what can wait for a lull, such as the news that all went well.
 */
export type Lane = "lease" | "work" | "notice" | "later";

const WIDTH: Record<Lane, number> = { lease: Infinity, work: 16, notice: 4, later: 2 };
/** Long enough for a lone claim to bind first. */
const SHORTEST_DEFERRAL_MS = 50;
/** With more than this many things waiting on the control plane, it is the bottleneck. */
const CONGESTION = 4;
const LONGEST_DEFERRAL_MS = 30_000;

interface Waiter {
  go: Deferred<void>;
  since: number;
}

/** Decides which request to the API server goes next. */
export class Traffic {
  readonly #running: Record<Lane, number> = { lease: 0, work: 0, notice: 0, later: 0 };
  readonly #waiting: Record<Lane, Set<Waiter>> = {
    lease: new Set(),
    work: new Set(),
    notice: new Set(),
    later: new Set(),
  };
  #backlog = 0;
  #lullTimer?: NodeJS.Timeout;

  async run<T>(lane: Lane, signal: AbortSignal | undefined, request: () => Promise<T>): Promise<T> {
    const waiter: Waiter = { go: deferred(), since: performance.now() };
    this.#waiting[lane].add(waiter);
    this.#advance(lane);
    try {
      if (this.#waiting[lane].has(waiter)) await (signal ? abortable(waiter.go.promise, signal) : waiter.go.promise);
      return await request();
    } finally {
      if (!this.#waiting[lane].delete(waiter)) this.#running[lane]--;
      this.#advance(lane);
    }
  }

  /** How many of our objects are waiting for one of the control plane's own controllers. */
  setBacklog(objects: number): void {
    this.#backlog = objects;
  }

  #advance(lane: Lane): void {
    for (const waiter of this.#waiting[lane]) {
      if (this.#running[lane] >= WIDTH[lane]) return;
      if (lane === "later" && this.#mustDefer(waiter)) return this.#awaitLull();
      this.#waiting[lane].delete(waiter);
      this.#running[lane]++;
      waiter.go.resolve();
    }
  }

  #mustDefer({ since }: Waiter): boolean {
    const isCongested = this.#running.work + this.#backlog > CONGESTION;
    return performance.now() - since < (isCongested ? LONGEST_DEFERRAL_MS : SHORTEST_DEFERRAL_MS);
  }

  #awaitLull(): void {
    if (this.#lullTimer) return;
    this.#lullTimer = setTimeout(() => {
      this.#lullTimer = undefined;
      this.#advance("later");
    }, SHORTEST_DEFERRAL_MS / 2);
  }
}
