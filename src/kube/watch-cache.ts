import { abortable, backOffMs, deferred, sleep, type Deferred } from "../base/async.ts";
import { asFailure, type Failure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import type { KubeClient, Query, RequestOptions, WatchEvent } from "./client.ts";
import { hasStatus, KubeError } from "./errors.ts";
import { isNewer, keyOf, patchFor, targetOf, type Edit, type Stored, type Wire } from "./objects.ts";
import { named, type Resource } from "./resources.ts";
import { ObjectStore } from "./store.ts";

/** The server ends each watch after this long. One that outlasts it has gone silent, and is cut off. */
const WATCH_SECONDS = 20;
const SILENCE_MARGIN_MS = 3_000;
/** A watch that has not shown our own write after this long is replaced without waiting for its time-out. */
const ECHO_PATIENCE_MS = 2_000;

/** Listings are what an overloaded API server can least afford. */
const LONGEST_LIST_BACK_OFF_MS = 30_000;
const SLOW_MS = 5_000;
/** An API server that is starting takes connections for longer than this before it answers them. */
const SLOW_OPEN_MS = 1_000;

export interface Source<Raw, T> {
  resource: Resource;
  namespace?: string;
  query?: Query;
  /** Keeps only the fields in use. It must not throw, or one odd object would stop all the others. */
  read(raw: Wire<Raw>): T;
}

/** A copy of one collection, kept current by a watch and by our own writes. */
export class WatchCache<Raw, T extends Stored> extends ObjectStore<T> {
  readonly source: Source<Raw, T>;
  readonly #client: KubeClient;
  readonly #firstAnswer = deferred();
  readonly #awaitingEcho = new Map<Deferred<void>, string>();
  /** Every change up to this resource version has been applied. */
  #position = "";
  #listedUids = new Set<string>();
  #watch?: AbortController;
  #failure?: Failure;
  #heardAt = performance.now();

  constructor(client: KubeClient, source: Source<Raw, T>) {
    super();
    this.#client = client;
    this.source = source;
  }

  get synced(): boolean {
    return this.#position !== "";
  }

  /** Why the cache cannot follow the cluster at present. */
  get failure(): Failure | undefined {
    return this.#failure;
  }

  /** Resolves once the first listing has succeeded or failed. */
  get firstAnswer(): Promise<void> {
    return this.#firstAnswer.promise;
  }

  get silentSeconds(): number {
    return (performance.now() - this.#heardAt) / 1000;
  }

  /** Whether the object is known from a listing, so that it may have had a past which this cache did not see. */
  wasListed({ uid }: Stored): boolean {
    return this.#listedUids.has(uid);
  }

  /** Lists and watches until the signal fires. `onHealth` hears of each change to `failure`. */
  async run(signal: AbortSignal, log: Logger, onHealth?: () => void): Promise<void> {
    const stop = (): void => this.#watch?.abort();
    const setFailure = (failure: Failure | undefined): void => {
      if (failure?.message === this.#failure?.message) return;
      if (failure) log.warn({ resource: this.source.resource.plural }, failure.explanation);
      this.#failure = failure;
      onHealth?.();
    };
    let mustList = true;
    let wasCut = false;
    const listAgain = (): void => {
      mustList = true;
      stop();
    };
    signal.addEventListener("abort", stop, { once: true });
    this.#client.onRestore.add(listAgain);
    for (let setbacks = 0, heavyListings = 0; !signal.aborted;) {
      const began = performance.now();
      let opened = false;
      let leastWaitMs = 0;
      try {
        if (mustList) await this.load(signal);
        const resumesAfterCut = wasCut && !mustList;
        mustList = wasCut = false;
        heavyListings = 0;
        await this.#follow(() => {
          opened = true;
          setFailure(undefined);
          // The server may have restarted, on a restored etcd, without ever refusing us.
          if (resumesAfterCut && performance.now() - began > SLOW_OPEN_MS) listAgain();
        });
      } catch (error) {
        if (signal.aborted) break;
        wasCut = true;
        leastWaitMs = asFailure(error).retryAfterMs;
        // A refused connection costs the server nothing, and is tried often so that its return is seen at once.
        const isHeavy = hasStatus(error, 429, 500, 503, 504) || performance.now() - began > SLOW_MS;
        if (mustList && !opened && isHeavy) {
          leastWaitMs = Math.max(leastWaitMs, backOffMs(++heavyListings, 250, LONGEST_LIST_BACK_OFF_MS));
        }
        // 410: our position has been compacted away. 504: it is ahead of the server's.
        if (hasStatus(error, 410, 504)) mustList = true;
        else setFailure(asFailure(error));
        // The server may come back with a restored etcd, and a watch from our position would not show that.
        if (!opened && (!(error instanceof KubeError) || error.status >= 500)) mustList = true;
      }
      this.#firstAnswer.resolve();
      setbacks = performance.now() - began > SLOW_MS ? 0 : setbacks + 1;
      const waitMs = Math.max(leastWaitMs, setbacks > 0 ? backOffMs(setbacks, 50, 1_000) : 0);
      if (waitMs > 0) await sleep(waitMs, signal).catch(() => undefined);
    }
    signal.removeEventListener("abort", stop);
    this.#client.onRestore.delete(listAgain);
  }

  /** Lists once. Nothing changes until the listing is complete; then every difference is announced. */
  async load(signal: AbortSignal): Promise<void> {
    const listed = new Map<string, T>();
    const version = await this.#client.list<Raw>(this.source, this.source.query ?? {}, signal, (raw) => {
      const known = this.get(keyOf(raw.metadata));
      const item = known?.resourceVersion === raw.metadata.resourceVersion ? known : this.source.read(raw);
      listed.set(item.key, item);
    });
    this.#listedUids = new Set(Array.from(listed.values(), ({ uid }) => uid));
    const wentBack = isNewer(this.#position, version);
    for (const key of new Set([...listed.keys(), ...Array.from(this.values(), (item) => item.key)])) {
      const known = this.get(key);
      const writtenSince = known && !wentBack && isNewer(known.resourceVersion, version);
      if (!writtenSince && known !== listed.get(key)) this.put(key, listed.get(key));
    }
    this.#moveTo(version);
    this.#firstAnswer.resolve();
    if (wentBack) this.#announceRestore();
  }

  /** Takes in an object that a request has just returned, so that no decision rests on the copy before it. */
  observe(raw: Wire<Raw>): T {
    const item = this.source.read(raw);
    const newest = this.get(item.key)?.resourceVersion ?? "";
    if (isNewer(item.resourceVersion, this.#position) && isNewer(item.resourceVersion, newest))
      this.put(item.key, item);
    return item;
  }

  async create(object: { metadata: { namespace?: string } }, options: RequestOptions): Promise<T> {
    const target = { resource: this.source.resource, namespace: object.metadata.namespace };
    return this.observe(await this.#client.create<Raw>(target, object, options));
  }

  /** An edit with a `status` goes to that subresource. */
  async edit(item: Stored, edit: Edit, options: RequestOptions): Promise<T> {
    const target = { ...targetOf(this.source.resource, item), subresource: edit.status && ("status" as const) };
    return this.observe(await this.#client.patch<Raw>(target, patchFor(item, edit), options));
  }

  /** Reads from the server, for decisions that must not rest on a cache. */
  async fetch(name: { namespace?: string; name: string }, options: RequestOptions): Promise<T | undefined> {
    const known = this.get(keyOf(name))?.resourceVersion ?? "";
    const raw = await this.#client.get<Raw>(targetOf(this.source.resource, name), options);
    if (raw && isNewer(known, raw.metadata.resourceVersion)) this.#announceRestore();
    return raw && this.observe(raw);
  }

  /** Like `fetch`, for a collection that we may list but not get. It takes in the object only if that exists. */
  async refresh(
    { namespace, name }: { namespace?: string; name: string },
    signal: AbortSignal,
  ): Promise<T | undefined> {
    let item: T | undefined;
    await this.#client.list<Raw>({ resource: this.source.resource, namespace }, named(name), signal, (raw) => {
      item = this.observe(raw);
    });
    return item;
  }

  /** Resolves once the watch has delivered this write, and so every change to the collection before it. */
  async caughtUpWith({ resourceVersion }: Stored, signal: AbortSignal): Promise<void> {
    if (!isNewer(resourceVersion, this.#position)) return;
    const echo = deferred();
    const impatience = setInterval(
      () => this.silentSeconds * 1000 > ECHO_PATIENCE_MS && this.#watch?.abort(),
      ECHO_PATIENCE_MS,
    );
    this.#awaitingEcho.set(echo, resourceVersion);
    try {
      await abortable(echo.promise, signal);
    } finally {
      clearInterval(impatience);
      this.#awaitingEcho.delete(echo);
    }
  }

  /** Other caches would not notice, since a watch from a version that the server has not reached just stays silent. */
  #announceRestore(): void {
    for (const listener of this.#client.onRestore) listener();
  }

  async #follow(onOpen: () => void): Promise<void> {
    const watch = (this.#watch = new AbortController());
    const query = {
      ...this.source.query,
      resourceVersion: this.#position,
      allowWatchBookmarks: "true",
      timeoutSeconds: String(WATCH_SECONDS),
    };
    const limits = { signal: watch.signal, timeoutMs: WATCH_SECONDS * 1000 + SILENCE_MARGIN_MS };
    const opened = (): void => {
      this.#heardAt = performance.now();
      onOpen();
    };
    try {
      await this.#client.watch<Raw>(this.source, query, limits, { opened, event: (event) => this.#apply(event) });
    } catch (error) {
      if (!watch.signal.aborted) throw error;
    }
  }

  #apply({ type, object }: WatchEvent<Raw>): void {
    const version = object.metadata.resourceVersion;
    if (type !== "BOOKMARK") {
      const key = keyOf(object.metadata);
      const known = this.get(key)?.resourceVersion ?? "";
      if (type !== "DELETED") {
        if (isNewer(version, known)) this.put(key, this.source.read(object));
      } else if (!isNewer(known, version)) this.put(key, undefined);
    }
    this.#moveTo(version);
  }

  #moveTo(version: string): void {
    this.#position = version;
    this.#heardAt = performance.now();
    for (const [echo, awaited] of this.#awaitingEcho) if (!isNewer(awaited, version)) echo.resolve();
  }
}
