import type { KubeClient, RequestOptions } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import { targetOf } from "../kube/objects.ts";
import { CONFIG_MAPS } from "../kube/resources.ts";
import { KEYS } from "../records/keys.ts";
import { classUse, entryText, type LedgerEntry } from "../records/ledger.ts";
import type { Cluster } from "./cluster.ts";
import { classHasNamed, siteOf, type Site } from "./trust.ts";

/** Adds the pairs that our classes name to the ledger. It never changes or drops what an administrator wrote. */
export class LedgerWriter {
  readonly #client: KubeClient;
  readonly #cluster: Cluster;
  readonly #options: RequestOptions;
  #writing?: Promise<void>;

  constructor(client: KubeClient, cluster: Cluster, options: RequestOptions) {
    this.#client = client;
    this.#cluster = cluster;
    this.#options = options;
  }

  async ensure(className: string, site: Site): Promise<void> {
    // The first write may have been under way before this class arrived.
    for (let writes = 0; writes < 2 && !classHasNamed(this.#cluster, className, site); writes++) await this.sync();
  }

  sync(): Promise<void> {
    return (this.#writing ??= this.#write()
      .catch(async (error) => {
        if (!hasStatus(error, 409)) throw error;
        await this.#cluster.ledgers.fetch(
          { namespace: this.#cluster.namespace, name: this.#cluster.names.ledger },
          this.#options,
        );
        await this.#write();
      })
      .finally(() => (this.#writing = undefined)));
  }

  async #write(): Promise<void> {
    const { ledger, ledgers, names, namespace } = this.#cluster;
    const data = Object.fromEntries(
      Array.from(ledgerAdditions(this.#cluster), ([key, entry]) => [key, entryText(entry)]),
    );
    if (Object.keys(data).length === 0) return;
    if (ledger) {
      const patch = { metadata: { resourceVersion: ledger.resourceVersion }, data };
      ledgers.observe(await this.#client.patch(targetOf(CONFIG_MAPS, ledger), patch, this.#options));
    } else {
      const metadata = {
        namespace,
        name: names.ledger,
        labels: { [KEYS.nameHash]: names.hash },
        annotations: { [KEYS.provisioner]: names.provisioner },
      };
      const configMap = { metadata, data };
      await ledgers.create(configMap, this.#options);
    }
  }
}

/** The entries that our classes add to the ledger or extend, by key. */
export function ledgerAdditions(cluster: Cluster): Map<string, LedgerEntry> {
  const changed = new Map<string, LedgerEntry>();
  for (const { name, profile } of cluster.usableClasses) {
    const site = siteOf(profile);
    if (classHasNamed(cluster, name, site)) continue;
    const entry = changed.get(site.endpoint) ??
      cluster.ledger?.entries.get(site.endpoint) ?? { ...profile.endpoint, classes: [] };
    changed.set(site.endpoint, { ...entry, classes: [...entry.classes, classUse(name, site.backend)] });
  }
  return changed;
}
