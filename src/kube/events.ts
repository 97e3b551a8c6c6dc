import { randomBytes } from "node:crypto";
import { LRUCache } from "lru-cache";
import { backOffMs, sleep } from "../base/async.ts";
import { asFailure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import { digest } from "../base/text.ts";
import type { KubeClient } from "./client.ts";
import { hasStatus, tolerate } from "./errors.ts";
import { keyOf } from "./objects.ts";
import { apiVersionOf, EVENTS, type Resource } from "./resources.ts";

const REMEMBERED_SERIES = 5_000;
const WRITE_TRIES = 8;
/** Repeats are written ever more rarely, but often enough that an event outlives the server's one-hour limit. */
const LONGEST_REPEAT_GAP_MS = 120_000;

export interface Subject {
  resource: Resource;
  namespace?: string;
  name: string;
  uid?: string;
}

export interface Notice {
  type: "Normal" | "Warning";
  reason: string;
  message: string;
  /** Good news, which can be deferred and is seldom repeated. */
  routine?: boolean;
  /** It is dropped if a warning on its subject is recorded before it is written. */
  yieldsToWarning?: boolean;
  /** At most one such event on the subject, whichever process sends it. */
  once?: boolean;
}

interface Occurrence {
  at: number;
  /** Counts the events of this process. */
  number: number;
  isUrgent: boolean;
}

interface Series {
  name: string;
  count: number;
  firstSeen: string;
  lastSeen: string;
  writes: number;
  quietUntil: number;
  writing: boolean;
}

/** Writes events off the caller's path, and folds repeats into a count. */
export class EventRecorder {
  readonly #client: KubeClient;
  readonly #source: { component: string; host: string };
  readonly #fallback: () => Subject;
  readonly #log: Logger;
  readonly #series = new LRUCache<string, Series>({ max: REMEMBERED_SERIES });
  /** By subject: the number of its latest warning, and whether a Normal event has followed that. */
  readonly #warnings = new LRUCache<string, { number: number; isLatest: boolean }>({ max: REMEMBERED_SERIES });
  #recorded = 0;
  #unwritten = 0;

  /** `fallback` takes the events of a namespace that is being deleted, which accepts none. */
  constructor(client: KubeClient, source: { component: string; host: string }, fallback: () => Subject, log: Logger) {
    this.#client = client;
    this.#source = source;
    this.#fallback = fallback;
    this.#log = log;
  }

  record(subject: Subject, notice: Notice): void {
    const [at, number, key] = [Date.now(), ++this.#recorded, subject.uid ?? keyOf(subject)];
    const warning = this.#warnings.get(key);
    // A warning that has been buried is written again at once, however often it has been repeated.
    const isUrgent = notice.type === "Warning" && warning?.isLatest === false;
    if (notice.type === "Warning") this.#warnings.set(key, { number, isLatest: true });
    else if (warning) warning.isLatest = false;
    this.#unwritten++;
    this.#inTurn(notice, async () => {
      if (notice.yieldsToWarning && (this.#warnings.get(key)?.number ?? 0) > number) this.#unwritten--;
      else await this.#count(subject, notice, { at, number, isUrgent });
    });
  }

  /** Resolves when everything recorded so far is written or given up on. */
  async flush(): Promise<void> {
    while (this.#unwritten > 0) await sleep(10);
  }

  #inTurn({ routine }: Notice, write: () => Promise<void>): void {
    if (routine) this.#client.priority.defer(write);
    else void write();
  }

  async #count(subject: Subject, notice: Notice, occurrence: Occurrence): Promise<void> {
    const series = this.#seriesOf(subject, notice, occurrence);
    series.count++;
    series.lastSeen = new Date(occurrence.at).toISOString();
    if (occurrence.isUrgent) series.quietUntil = 0;
    const isDue = !series.writing && performance.now() >= series.quietUntil && !(notice.once && series.writes > 0);
    if (isDue) await this.#tryWriting(subject, notice, series, 1);
    else this.#unwritten--;
  }

  #seriesOf(subject: Subject, { reason, message, once }: Notice, { at, number }: Occurrence): Series {
    const now = new Date(at).toISOString();
    // Timestamps are whole seconds, and kubectl lists the events of one second in the order of their names.
    const inOrder = at.toString(16) + (number % 2 ** 16).toString(16).padStart(4, "0") + randomBytes(2).toString("hex");
    const id = digest(16, subject.uid ?? keyOf(subject), reason, once ? "" : message);
    const series = this.#series.get(id) ?? {
      name: `${subject.name.slice(0, 200).replace(/[^a-z0-9]+$/, "")}.${once ? id : inOrder}`,
      count: 0,
      firstSeen: now,
      lastSeen: now,
      writes: 0,
      quietUntil: 0,
      writing: false,
    };
    this.#series.set(id, series);
    return series;
  }

  async #tryWriting(subject: Subject, notice: Notice, series: Series, tries: number): Promise<void> {
    series.writing = true;
    try {
      await this.#write(subject, notice, series);
      series.writes++;
    } catch (error) {
      if (hasStatus(error, 404) || (hasStatus(error, 403) && error.namespaceIsTerminating)) {
        this.#divert(subject, notice);
      } else if (tries === WRITE_TRIES || hasStatus(error, 400, 403, 422)) {
        this.#log.warn({ object: keyOf(subject), reason: notice.reason }, asFailure(error).explanation);
      } else {
        // The next try takes a turn of its own, so that an event that keeps failing holds up no other.
        const retry = (): void => this.#inTurn(notice, () => this.#tryWriting(subject, notice, series, tries + 1));
        return void setTimeout(retry, Math.max(asFailure(error).retryAfterMs, backOffMs(tries, 250, 15_000)));
      }
    }
    series.writing = false;
    series.quietUntil = performance.now() + Math.min(LONGEST_REPEAT_GAP_MS, 250 * 2 ** series.writes);
    this.#unwritten--;
  }

  #divert(subject: Subject, notice: Notice): void {
    const fallback = this.#fallback();
    if (notice.routine || subject.namespace === fallback.namespace) return;
    this.record(fallback, {
      ...notice,
      once: false,
      message: `${subject.resource.kind} ${keyOf(subject)}: ${notice.message}`,
    });
  }

  async #write(subject: Subject, { type, reason, message, routine }: Notice, series: Series): Promise<void> {
    // Events about cluster-scoped objects belong in the default namespace.
    const target = { resource: EVENTS, namespace: subject.namespace ?? "default", name: series.name };
    const options = { lane: routine ? "routine" : "notice" } as const;
    const tally = { count: series.count, lastTimestamp: series.lastSeen };
    if (series.writes > 0 && (await this.#client.patch(target, tally, options).catch(tolerate(404)))) return;

    const { resource, namespace, name, uid } = subject;
    const event = {
      metadata: { name: series.name },
      involvedObject: { apiVersion: apiVersionOf(resource), kind: resource.kind, namespace, name, uid },
      source: this.#source,
      reportingComponent: this.#source.component,
      firstTimestamp: series.firstSeen,
      type,
      reason,
      message,
      ...tally,
    };
    await this.#client.create(target, event, options).catch(tolerate(409));
  }
}
