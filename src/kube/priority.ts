import pLimit from "p-limit";
import { inTurn } from "../base/async.ts";

/**
 * - `lease`: never queued.
 * - `work`: what a claim is waiting for.
 * - `notice`: events and notes, which must be prompt but must not crowd out work.
 */
export type Lane = "lease" | "work" | "notice";

/** With more than this many things waiting on the API server, it is the bottleneck. */
const CONGESTION = 4;
/** The PV controller's own default rate limit holds it below this pace, and then our writes cost it nothing. */
const BRISK_STEPS_PER_SECOND = 15;
const CHORES_AT_ONCE = 2;
/** Long enough for a lone claim to bind first. */
const SHORTEST_DEFERRAL_MS = 50;
const LONGEST_DEFERRAL_MS = 300_000;

interface Chore {
  run(): Promise<void>;
  since: number;
}

/** Decides which request to the API server goes next. */
export class Traffic {
  readonly #lanes = { lease: pLimit(Infinity), work: pLimit(16), notice: pLimit(4) };
  /** A burst leaves tens of thousands waiting, so each is no more than a function. */
  readonly #chores = new Set<Chore>();
  #choresRunning = 0;
  #lullTimer?: NodeJS.Timeout;
  #binderBacklog = 0;
  /** When the PV controller took its latest steps. */
  readonly #binderSteps = Array<number>(BRISK_STEPS_PER_SECOND).fill(-Infinity);

  run<T>(lane: Lane, signal: AbortSignal | undefined, request: () => Promise<T>): Promise<T> {
    return inTurn(this.#lanes[lane], signal, request);
  }

  /** Runs what can wait for a lull, such as the news that all went well. It must not reject. */
  defer(run: () => Promise<void>): void {
    this.#chores.add({ run, since: performance.now() });
    this.#awaitLull();
  }

  /** How many of our claims are waiting for the PV controller. */
  setBinderBacklog(claims: number): void {
    if (claims < this.#binderBacklog) {
      this.#binderSteps.shift();
      this.#binderSteps.push(performance.now());
    }
    this.#binderBacklog = claims;
  }

  /** Whether another write would hold a claim up. */
  get isCongested(): boolean {
    const isBinderBrisk = performance.now() - (this.#binderSteps[0] ?? 0) < 1_000;
    return this.#lanes.work.activeCount + (isBinderBrisk ? this.#binderBacklog : 0) > CONGESTION;
  }

  #runChores(): void {
    for (const chore of this.#chores) {
      if (this.#choresRunning >= CHORES_AT_ONCE) return;
      const deferralMs = this.isCongested ? LONGEST_DEFERRAL_MS : SHORTEST_DEFERRAL_MS;
      if (performance.now() - chore.since < deferralMs) return this.#awaitLull();
      this.#chores.delete(chore);
      this.#choresRunning++;
      void chore.run().finally(() => {
        this.#choresRunning--;
        this.#runChores();
      });
    }
  }

  #awaitLull(): void {
    if (this.#lullTimer) return;
    this.#lullTimer = setTimeout(() => {
      this.#lullTimer = undefined;
      this.#runChores();
    }, SHORTEST_DEFERRAL_MS / 2);
  }
}
