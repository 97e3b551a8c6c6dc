import { LRUCache } from "lru-cache";
import type { Volume } from "../../backends/backend.ts";
import { trustedBackends, type BackendRef } from "../../cluster/endpoints.ts";
import { Standings } from "../../cluster/standings.ts";
import type { Context } from "../controller.ts";

/** Some back ends list their volumes one request at a time. */
const PERIOD_MS = 3_600_000;

/** Counts the volumes that are this deployment's and that nothing refers to or retains, while something scrapes. */
export class Leaks {
  readonly #context: Context;
  /** By back end and endpoint. */
  readonly #listings = new LRUCache<string, { suspects?: Volume[] }, BackendRef>({
    max: 10_000,
    ttl: PERIOD_MS,
    fetchMethod: async (_key, last, { context }) => ({
      suspects: await this.#list(context).catch(() => last?.suspects),
    }),
  });

  constructor(context: Context) {
    this.#context = context;
  }

  /** By back end. It starts any listing that is due, and answers from the last one, so that a scrape never waits. */
  count(): Map<string, number> {
    const leaked = new Map<string, Set<string>>();
    for (const backendRef of trustedBackends(this.#context.cluster)) {
      const { backend, endpoint } = backendRef;
      this.#listings.fetch(backend + endpoint, { context: backendRef }).catch(() => undefined);
      const suspects = this.#listings.peek(backend + endpoint, { allowStale: true })?.suspects;
      // Two endpoints can lead to one server, and a suspect may have been imported since it was listed.
      const ids = suspects && this.#unwanted(suspects).map(({ id }) => id);
      if (ids) leaked.set(backend, new Set([...(leaked.get(backend) ?? []), ...ids]));
    }
    return new Map(Array.from(leaked, ([backend, { size }]) => [backend, size]));
  }

  async #list(backendRef: BackendRef): Promise<Volume[]> {
    const { backends, leader } = this.#context;
    const call = { signal: leader.signal };
    const { volumes } = await backends.open(backendRef, { dependsOn: () => undefined, interrupt: leader.signal });
    const suspects: Volume[] = [];
    // A volume may have been deleted or retained, and its PV removed, since the listing began.
    for (const { id } of this.#unwanted((await volumes.list(call)).items)) {
      const volume = await volumes.get(id, call);
      if (volume) suspects.push(volume);
    }
    return suspects;
  }

  #unwanted(volumes: readonly Volume[]): Volume[] {
    if (volumes.length === 0) return [];
    const standings = new Standings(this.#context.cluster);
    return volumes.filter((volume) => ["orphan", "duplicate"].includes(standings.ownershipOf(volume).is));
  }
}
