import { abortable } from "../../base/async.ts";
import { Recent } from "../../backends/shared/recent.ts";
import { backendRefOf } from "../../cluster/endpoints.ts";
import type { Context } from "../controller.ts";

export const CAPACITY_PERIOD_MS = 60_000;
/** A back end that is slower shows in the next scrape. */
const SCRAPE_PATIENCE_MS = 1_000;

/** The free bytes of each class, for the metric. A back end is asked only while something scrapes. */
export class FreeSpace {
  readonly #context: Context;
  /** By class uid. */
  #reads = new Map<string, { recent: Recent<void>; freeBytes?: number }>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** By class name. A class whose back end does not answer has no figure. */
  async read(): Promise<Map<string, number>> {
    const { cluster, backends, leader } = this.#context;
    const { signal } = leader;
    const classes = cluster.usableClasses.map(({ uid, name, config }) => {
      const refresh = async (): Promise<void> => {
        const ask = async (): Promise<number> => {
          const backend = await backends.open(backendRefOf(config), { dependsOn: () => undefined, interrupt: signal });
          return backend.freeBytes(config.settings, { signal, nodes: () => [...cluster.nodes.values()] });
        };
        entry.freeBytes = await ask().catch(() => undefined);
      };
      const entry: { recent: Recent<void>; freeBytes?: number } = this.#reads.get(uid) ?? {
        recent: new Recent(CAPACITY_PERIOD_MS, refresh),
      };
      return { uid, name, entry };
    });
    this.#reads = new Map(classes.map(({ uid, entry }) => [uid, entry]));
    const refreshed = Promise.allSettled(classes.map(({ entry }) => entry.recent.get(signal)));
    await abortable(refreshed, AbortSignal.timeout(SCRAPE_PATIENCE_MS)).catch(() => undefined);
    return new Map(
      classes.flatMap(({ name, entry }) => (entry.freeBytes === undefined ? [] : [[name, entry.freeBytes]])),
    );
  }
}
