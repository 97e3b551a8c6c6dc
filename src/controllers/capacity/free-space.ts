import { LRUCache } from "lru-cache";
import type { ParsedClass } from "../../backends/class-config.ts";
import { abortable } from "../../base/async.ts";
import { backendRefOf } from "../../cluster/endpoints.ts";
import type { Context } from "../controller.ts";

export const CAPACITY_PERIOD_MS = 60_000;
/** A back end that is slower shows in the next scrape. */
const SCRAPE_PATIENCE_MS = 1_000;

/** The free bytes of each class, for the metric. A back end is asked only while something scrapes. */
export class FreeSpace {
  readonly #context: Context;
  /** By class uid. */
  readonly #reads = new LRUCache<string, { freeBytes?: number }, ParsedClass>({
    max: 10_000,
    ttl: CAPACITY_PERIOD_MS,
    fetchMethod: async (_uid, _stale, { context }) => ({ freeBytes: await this.#ask(context).catch(() => undefined) }),
  });

  constructor(context: Context) {
    this.#context = context;
  }

  /** By class name. A class whose back end does not answer has no figure. */
  async read(): Promise<Map<string, number>> {
    const classes = this.#context.cluster.usableClasses;
    const refreshed = Promise.allSettled(classes.map(({ uid, config }) => this.#reads.fetch(uid, { context: config })));
    await abortable(refreshed, AbortSignal.timeout(SCRAPE_PATIENCE_MS)).catch(() => undefined);
    return new Map(
      classes.flatMap(({ uid, name }) => {
        const freeBytes = this.#reads.peek(uid, { allowStale: true })?.freeBytes;
        return freeBytes === undefined ? [] : [[name, freeBytes]];
      }),
    );
  }

  async #ask(config: ParsedClass): Promise<number> {
    const { cluster, backends, leader } = this.#context;
    const { signal } = leader;
    const ask = async (server: ParsedClass): Promise<number> => {
      const backend = await backends.open(backendRefOf(server), { dependsOn: () => undefined, interrupt: signal });
      return backend.freeBytes(config.settings, { signal, nodes: () => [...cluster.nodes.values()] });
    };
    return Math.max(...(await Promise.all(cluster.serversOf(config).map(ask))));
  }
}
