import { backOffMs } from "../base/async.ts";

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 15_000;
/** For failures that cost something each time, such as space or a try at a password. */
const LONGEST_COSTLY_RETRY_MS = 300_000;

export type Result =
  | { next: "rest" }
  /** Look again then, or at the next change. */
  | { next: "recheck"; afterMs: number }
  /** Back off. Only `wake` cuts that short, and not below `atLeastMs` if the wait is firm. */
  | { next: "retry"; atLeastMs: number; isFirm?: boolean };

export const REST: Result = { next: "rest" };

export interface Task {
  readonly failures: number;
  /** False once this run has ended. */
  readonly isRunning: boolean;
  /** Fires when the key is woken or the queue stops. Waits that are safe to drop should heed it. */
  readonly interrupt: AbortSignal;
  /** Has `wakeDependents(topic)` wake this key until its next run. */
  dependsOn(topic: string): void;
}

/** Must not reject. */
export type Reconcile = (key: string, task: Task) => Promise<Result>;

interface Entry {
  failures: number;
  topics: string[];
  /** Present while it runs. */
  run?: { interrupt: AbortController; done: Promise<void> };
  again?: "touched" | "woken";
  timer?: NodeJS.Timeout;
  backingOff: boolean;
  /** The end of a firm wait, by `performance.now()`. */
  notBefore?: number;
}

/**
 * Runs one reconcile at a time per key, and any number of keys at once: each back end and the API client have limits
 * of their own, so a stuck key holds up no other.
 */
export class WorkQueue {
  readonly #reconcile: Reconcile;
  readonly #entries = new Map<string, Entry>();
  /** The keys that depend on each topic. */
  readonly #dependents = new Map<string, Set<string>>();
  #stopped = false;

  constructor(reconcile: Reconcile) {
    this.#reconcile = reconcile;
  }

  /** Keys that are running or due to run again. */
  get depth(): number {
    return this.#entries.size;
  }

  has(key: string): boolean {
    return this.#entries.has(key);
  }

  /** Something changed, but nothing that would fix a failure: our own notes on the object, for instance. */
  touch(key: string): void {
    const entry = this.#entries.get(key);
    if (entry?.run) entry.again ??= "touched";
    else if (!entry?.backingOff) this.#start(key, entry);
  }

  /** Resolves when the key's present run, if any, has ended. */
  async ran(key: string): Promise<void> {
    await this.#entries.get(key)?.run?.done;
  }

  /** Something changed that may fix a failure or make a wait pointless. */
  wake(key: string): void {
    const entry = this.#entries.get(key);
    if (entry) entry.failures = 0;
    if (!entry?.run) return this.#start(key, entry);
    entry.again = "woken";
    entry.run.interrupt.abort();
  }

  wakeDependents(topic: string): void {
    // Waking a key changes the set, so this goes through a copy.
    for (const key of Array.from(this.#dependents.get(topic) ?? [])) this.wake(key);
  }

  /** Starts nothing more, and resolves when the runs under way have ended. */
  async stop(): Promise<void> {
    this.#stopped = true;
    const entries = [...this.#entries.values()];
    for (const { timer, run } of entries) {
      clearTimeout(timer);
      run?.interrupt.abort();
    }
    await Promise.all(entries.flatMap(({ run }) => run?.done ?? []));
  }

  #start(key: string, entry: Entry = { failures: 0, topics: [], backingOff: false }): void {
    if (this.#stopped) return;
    clearTimeout(entry.timer);
    const earlyMs = (entry.notBefore ?? 0) - performance.now();
    if (earlyMs > 0) {
      entry.timer = setTimeout(() => this.#start(key, entry), earlyMs);
      return;
    }
    this.#dropTopics(key, entry);
    Object.assign(entry, { again: undefined, backingOff: false });
    const interrupt = new AbortController();
    const task: Task = {
      failures: entry.failures,
      get isRunning() {
        return entry.run?.interrupt === interrupt;
      },
      // Node builds the signal on first use, and most runs never wait.
      get interrupt() {
        return interrupt.signal;
      },
      dependsOn: (topic) => {
        if (!task.isRunning) return;
        entry.topics.push(topic);
        this.#dependents.set(topic, (this.#dependents.get(topic) ?? new Set<string>()).add(key));
      },
    };
    // Starting in a microtask lets the cache finish announcing a batch of changes first.
    const done = Promise.resolve()
      .then(() => this.#reconcile(key, task))
      .then((result) => this.#finish(key, entry, result));
    entry.run = { interrupt, done };
    this.#entries.set(key, entry);
  }

  #finish(key: string, entry: Entry, result: Result): void {
    entry.run = undefined;
    if (this.#stopped) return;
    if (result.next === "retry" && result.isFirm) entry.notBefore = performance.now() + result.atLeastMs;
    if (entry.again === "woken" || (entry.again && result.next !== "retry")) return this.#start(key, entry);
    if (result.next === "rest") {
      this.#dropTopics(key, entry);
      return void this.#entries.delete(key);
    }
    entry.backingOff = result.next === "retry";
    const delayMs = result.next === "retry" ? retryDelayMs(++entry.failures, result.atLeastMs) : result.afterMs;
    entry.timer = setTimeout(() => this.#start(key, entry), delayMs);
  }

  #dropTopics(key: string, entry: Entry): void {
    for (const topic of entry.topics.splice(0)) {
      const keys = this.#dependents.get(topic);
      if (keys?.delete(key) && keys.size === 0) this.#dependents.delete(topic);
    }
  }
}

function retryDelayMs(failures: number, atLeastMs: number): number {
  const longest = Math.max(LONGEST_RETRY_MS, Math.min(LONGEST_COSTLY_RETRY_MS, atLeastMs * 8));
  return Math.max(atLeastMs, backOffMs(failures, Math.max(FIRST_RETRY_MS, atLeastMs), longest));
}
