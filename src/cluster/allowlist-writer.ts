import type { KubeClient, RequestOptions } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import { targetOf } from "../kube/objects.ts";
import { CONFIG_MAPS } from "../kube/resources.ts";
import { KEYS } from "../records/keys.ts";
import { classUse, entryText, type AllowlistEntry } from "../records/allowlist.ts";
import type { Cluster } from "./cluster.ts";
import { classHasNamed, backendRefOf, type BackendRef } from "./endpoints.ts";

/** Adds the pairs that our classes name to the ledger. It never changes or drops what an administrator wrote. */
export class AllowlistWriter {
  readonly #client: KubeClient;
  readonly #cluster: Cluster;
  readonly #options: RequestOptions;
  #writing?: Promise<void>;

  constructor(client: KubeClient, cluster: Cluster, options: RequestOptions) {
    this.#client = client;
    this.#cluster = cluster;
    this.#options = options;
  }

  async ensure(className: string, backendRef: BackendRef): Promise<void> {
    // The first write may have been under way before this class arrived.
    for (let writes = 0; writes < 2 && !classHasNamed(this.#cluster, className, backendRef); writes++)
      await this.sync();
  }

  sync(): Promise<void> {
    return (this.#writing ??= this.#write()
      .catch(async (error) => {
        if (!hasStatus(error, 409)) throw error;
        await this.#cluster.allowlists.fetch(
          { namespace: this.#cluster.namespace, name: this.#cluster.names.allowlist },
          this.#options,
        );
        await this.#write();
      })
      .finally(() => (this.#writing = undefined)));
  }

  async #write(): Promise<void> {
    const { allowlist, allowlists, names, namespace } = this.#cluster;
    const data = Object.fromEntries(
      Array.from(allowlistAdditions(this.#cluster), ([key, entry]) => [key, entryText(entry)]),
    );
    if (Object.keys(data).length === 0) return;
    if (allowlist) {
      const patch = { metadata: { resourceVersion: allowlist.resourceVersion }, data };
      allowlists.observe(await this.#client.patch(targetOf(CONFIG_MAPS, allowlist), patch, this.#options));
    } else {
      const metadata = {
        namespace,
        name: names.allowlist,
        labels: { [KEYS.nameHash]: names.hash },
        annotations: { [KEYS.provisioner]: names.provisioner },
      };
      const configMap = { metadata, data };
      await allowlists.create(configMap, this.#options);
    }
  }
}

/** The entries that our classes add to the ledger or extend, by key. */
export function allowlistAdditions(cluster: Cluster): Map<string, AllowlistEntry> {
  const changed = new Map<string, AllowlistEntry>();
  for (const { name, config } of cluster.usableClasses) {
    const backendRef = backendRefOf(config);
    if (classHasNamed(cluster, name, backendRef)) continue;
    const entry = changed.get(backendRef.endpoint) ??
      cluster.allowlist?.entries.get(backendRef.endpoint) ?? { ...config.endpoint, classes: [] };
    changed.set(backendRef.endpoint, { ...entry, classes: [...entry.classes, classUse(name, backendRef.backend)] });
  }
  return changed;
}
