import type { V1APIGroupList, V1APIResourceList } from "@kubernetes/client-node";
import { deferred, sleep } from "../base/async.ts";
import { asFailure, Failure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import type { KubeClient } from "./client.ts";
import type { Stored } from "./objects.ts";
import { API_GROUPS, apiVersionOf, type Resource } from "./resources.ts";
import type { WatchCache } from "./watch-cache.ts";

/** Discovery is polled, because watching CRDs would need another permission. */
const DISCOVERY_PERIOD_MS = 5_000;
/** A built-in API comes only with a restart of the API server. */
const BUILT_IN_DISCOVERY_PERIOD_MS = 60_000;

type Cache = Pick<WatchCache<unknown, Stored>, "run" | "synced" | "failure" | "firstAnswer" | "source">;

/** The caches of one API that a cluster need not have. They follow it whenever it is there. */
export class OptionalApi<C extends Cache = Cache> {
  readonly caches: readonly C[];
  readonly #versions: readonly string[];
  readonly #changes = new EventTarget();
  readonly #client: KubeClient;
  readonly #firstAnswer = deferred();
  #isServed?: boolean;

  /** The caches use the first of the `versions` that the cluster serves, so they must be able to read each. */
  constructor(client: KubeClient, caches: readonly C[], versions: readonly string[] = ["v1"]) {
    this.#client = client;
    this.caches = caches;
    this.#versions = versions;
  }

  get isServed(): boolean {
    return this.#isServed ?? false;
  }

  /** The API server has yet to say whether it has the API, or to answer the first listing. */
  get isLoading(): boolean {
    return this.#isServed !== false && this.caches.some(({ synced, failure }) => !synced && !failure);
  }

  get failure(): Failure | undefined {
    return this.isServed ? this.caches.find(({ failure }) => failure)?.failure : undefined;
  }

  /** Whether an object that the caches lack does not exist. */
  get isReadable(): boolean {
    return this.isServed && this.caches.every(({ synced }) => synced) && this.failure?.code !== "Permission";
  }

  get firstAnswer(): Promise<void> {
    return this.#firstAnswer.promise;
  }

  /** The listener hears when the caches become readable or cease to be, until the signal fires. */
  subscribe(signal: AbortSignal, listener: () => void): void {
    this.#changes.addEventListener("change", listener, { signal });
  }

  async discover(signal: AbortSignal): Promise<boolean> {
    const listed = await groupVersions(this.#client, signal);
    for (const version of this.#versions) {
      const checks = this.caches.map(({ source }) => this.#serves({ ...source.resource, version }, listed, signal));
      if ((await Promise.all(checks)).includes(false)) continue;
      for (const { source } of this.caches) source.resource = { ...source.resource, version };
      return (this.#isServed = true);
    }
    return (this.#isServed = false);
  }

  async run(signal: AbortSignal, log: Logger): Promise<void> {
    const announce = (): void => void this.#changes.dispatchEvent(new Event("change"));
    const pause = (ms = DISCOVERY_PERIOD_MS): Promise<void> => sleep(ms, signal).catch(() => undefined);
    const isBuiltIn = this.caches.every(({ source }) => !source.resource.isCustom);
    while (!signal.aborted) {
      const wasServed = this.#isServed;
      const answer = await this.discover(signal).catch(asFailure);
      if (answer === true) {
        // A cache would ask again every second for a CRD that has gone, or that we may not list.
        const giveUp = new AbortController();
        const following = AbortSignal.any([signal, giveUp.signal]);
        const runs = this.caches.map((cache) => cache.run(following, log, announce));
        await Promise.all(this.caches.map(({ firstAnswer }) => firstAnswer));
        this.#firstAnswer.resolve();
        announce();
        do await pause();
        while (!signal.aborted && !this.failure);
        giveUp.abort();
        await Promise.all(runs);
        if (this.failure?.code !== "Permission") continue;
      } else if (this.#isServed !== wasServed) announce();
      this.#firstAnswer.resolve();
      const periodMs = answer === false && isBuiltIn ? BUILT_IN_DISCOVERY_PERIOD_MS : DISCOVERY_PERIOD_MS;
      await pause(Math.max(periodMs, answer instanceof Failure ? answer.retryAfterMs : 0));
    }
  }

  /** A built-in group gains resources with Kubernetes' releases, so its being listed says too little. */
  async #serves(resource: Resource, listed: ReadonlySet<string>, signal: AbortSignal): Promise<boolean> {
    const groupVersion = apiVersionOf(resource);
    if (!listed.has(groupVersion) || resource.isCustom) return listed.has(groupVersion);
    return isInItsGroup(this.#client, resource, signal);
  }
}

/** The API server answers a request for a group that it lacks in plain text, just as a broken proxy would. */
export async function isServed(client: KubeClient, resource: Resource, signal: AbortSignal): Promise<boolean> {
  return (await groupVersions(client, signal)).has(apiVersionOf(resource)) && isInItsGroup(client, resource, signal);
}

async function groupVersions(client: KubeClient, signal: AbortSignal): Promise<Set<string>> {
  const list = await client.get<V1APIGroupList>({ resource: API_GROUPS }, { signal });
  return new Set(list?.groups.flatMap(({ versions }) => versions.map(({ groupVersion }) => groupVersion)));
}

async function isInItsGroup(client: KubeClient, resource: Resource, signal: AbortSignal): Promise<boolean> {
  const target = { resource: { ...API_GROUPS, path: `/apis/${apiVersionOf(resource)}` } };
  const list = await client.get<V1APIResourceList>(target, { signal });
  return list?.resources.some(({ name }) => name === resource.plural) ?? false;
}
