import type { V1APIGroupList } from "@kubernetes/client-node";
import { deferred, sleep } from "../base/async.ts";
import type { Failure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import type { KubeClient } from "./client.ts";
import type { Stored } from "./objects.ts";
import { API_GROUPS, apiVersionOf } from "./resources.ts";
import type { WatchCache } from "./watch-cache.ts";

/** Discovery is polled, because watching CRDs would need another permission. */
const DISCOVERY_PERIOD_MS = 5_000;

type Cache = Pick<WatchCache<unknown, Stored>, "run" | "synced" | "failure" | "firstAnswer" | "source">;

/** The caches of one API group that a cluster need not have. They follow it whenever it is there. */
export class CustomResources<C extends Cache = Cache> {
  readonly caches: readonly C[];
  readonly #changes = new EventTarget();
  readonly #client: KubeClient;
  readonly #firstAnswer = deferred();
  #isServed = false;

  constructor(client: KubeClient, caches: readonly C[]) {
    this.#client = client;
    this.caches = caches;
  }

  get isServed(): boolean {
    return this.#isServed;
  }

  get failure(): Failure | undefined {
    return this.#isServed ? this.caches.find(({ failure }) => failure)?.failure : undefined;
  }

  /** Whether an object that the caches lack does not exist. */
  get isReadable(): boolean {
    return this.#isServed && this.caches.every(({ synced }) => synced) && this.failure?.code !== "Permission";
  }

  get firstAnswer(): Promise<void> {
    return this.#firstAnswer.promise;
  }

  /** The listener hears when the caches become readable or cease to be, until the signal fires. */
  subscribe(signal: AbortSignal, listener: () => void): void {
    this.#changes.addEventListener("change", listener, { signal });
  }

  async discover(signal: AbortSignal): Promise<boolean> {
    const list = await this.#client.get<V1APIGroupList>({ resource: API_GROUPS }, { signal });
    const served = new Set(list?.groups.flatMap(({ versions }) => versions.map(({ groupVersion }) => groupVersion)));
    return (this.#isServed = this.caches.every(({ source }) => served.has(apiVersionOf(source.resource))));
  }

  async run(signal: AbortSignal, log: Logger): Promise<void> {
    const announce = (): void => void this.#changes.dispatchEvent(new Event("change"));
    const pause = (): Promise<void> => sleep(DISCOVERY_PERIOD_MS, signal).catch(() => undefined);
    while (!signal.aborted) {
      if (await this.discover(signal).catch(() => false)) {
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
      }
      this.#firstAnswer.resolve();
      await pause();
    }
  }
}
