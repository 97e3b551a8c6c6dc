import type { V1Lease } from "@kubernetes/client-node";
import { Failure } from "../base/failure.ts";
import { splitList } from "../base/text.ts";
import type { KubeClient, RequestOptions } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import { targetOf } from "../kube/objects.ts";
import { CONFIG_MAPS, LEASES } from "../kube/resources.ts";
import { classUse, entryText, usesOf, type AllowlistEntry } from "../records/allowlist.ts";
import { KEYS } from "../records/keys.ts";
import type { PV } from "../records/pv.ts";
import type { StorageClass } from "../records/storage-class.ts";
import type { Cluster } from "./cluster.ts";
import { allowlistName, backendRefOf, classHasNamed, type BackendRef } from "./endpoints.ts";

/**
 * Adds the endpoints that our classes name to the allowlist, and writes it back if it is deleted. It never changes
 * an address, a user, a Secret or a revocation.
 */
export class AllowlistWriter {
  readonly #client: KubeClient;
  readonly #cluster: Cluster;
  readonly #options: RequestOptions;
  readonly #onRestored: (failure: Failure) => void;
  #writing?: Promise<void>;

  constructor(client: KubeClient, cluster: Cluster, options: RequestOptions, onRestored: (failure: Failure) => void) {
    this.#client = client;
    this.#cluster = cluster;
    this.#options = options;
    this.#onRestored = onRestored;
  }

  async ensure(className: string, backendRef: BackendRef): Promise<void> {
    // The first write may have been under way before this class arrived.
    for (let writes = 0; writes < 2 && !classHasNamed(this.#cluster, className, backendRef); writes++)
      await this.sync();
  }

  sync(): Promise<void> {
    const { allowlists, namespace, names } = this.#cluster;
    return (this.#writing ??= this.#write()
      .catch(async (error) => {
        if (!hasStatus(error, 409)) throw error;
        await allowlists.fetch({ namespace, name: names.allowlist }, this.#options);
        await this.#write();
      })
      .finally(() => (this.#writing = undefined)));
  }

  /** Copies the revoked keys to the Lease, where they outlast both the ConfigMap and this process. */
  async noteRevocations(): Promise<void> {
    const { lease, leases } = this.#cluster;
    const text = revokedKeys(this.#cluster).join(",");
    if (!lease || (lease.annotations[KEYS.revoked] ?? "") === text) return;
    const patch = { metadata: { annotations: { [KEYS.revoked]: text || null } } };
    leases.observe(await this.#client.patch<V1Lease>(targetOf(LEASES, lease), patch, this.#options));
  }

  async #write(): Promise<void> {
    const { allowlist, allowlists, deletedEntries, names, namespace } = this.#cluster;
    const additions = [...allowlistAdditions(this.#cluster)];
    const data = { ...deletedEntries, ...Object.fromEntries(additions.map(([key, entry]) => [key, entryText(entry)])) };
    if (Object.keys(data).length === 0) return;
    const loss = describeLoss(this.#cluster, additions);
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
    if (loss) this.#onRestored(new Failure("NotFound", `${allowlistName(this.#cluster)} ${loss}`, { fix: KEEP_IT }));
  }
}

const KEEP_IT =
  'Keep the ConfigMap out of anything that prunes the namespace. To lift a revocation, remove "revoked" from its entry.';

function describeLoss(cluster: Cluster, additions: readonly [string, AllowlistEntry][]): string | undefined {
  const { allowlist, deletedEntries, pvs } = cluster;
  if (Object.keys(deletedEntries).length > 0) return "was deleted, and has been written back as it was";
  const revoked = additions.find(([key, entry]) => entry.revoked && !allowlist?.entries.has(key));
  if (revoked) return `had lost the entry of revoked endpoint ${revoked[0]}, which has been added again as revoked`;
  const hasExisted = !allowlist && [...pvs.values()].some(({ details }) => details?.ours && details.record);
  return hasExisted ? "was missing, and has been rebuilt from the present classes, without any edits" : undefined;
}

/** An endpoint stays revoked until its entry exists without `revoked`, so deleting the entry does not lift that. */
function revokedKeys({ allowlist, lease }: Cluster): string[] {
  const noted = splitList(lease?.annotations[KEYS.revoked] ?? "");
  const keys = new Set([...noted, ...(allowlist?.entries.keys() ?? [])]);
  const isRevoked = (key: string): boolean => {
    const entry = allowlist?.entries.get(key);
    return entry ? entry.revoked === true : noted.includes(key);
  };
  return [...keys].filter(isRevoked).sort();
}

/** The entries that our classes add to the allowlist or extend, by key. */
export function allowlistAdditions(cluster: Cluster): Map<string, AllowlistEntry> {
  const changed = new Map<string, AllowlistEntry>();
  const revoked = revokedKeys(cluster);
  const uses = cluster.ownClasses.flatMap((storageClass) => {
    const { name, location } = storageClass;
    return location && isNeeded(cluster, storageClass)
      ? cluster.serversOf(location).map((one) => [name, one] as const)
      : [];
  });
  for (const [name, config] of uses) {
    const backendRef = backendRefOf(config);
    const key = backendRef.endpoint;
    // The entry of a deleted ConfigMap is first written back as it was, and gets the new class in the next write.
    if (classHasNamed(cluster, name, backendRef) || key in cluster.deletedEntries) continue;
    const fresh = { ...config.endpoint, classes: [], revoked: revoked.includes(key) || undefined };
    const entry = changed.get(key) ?? cluster.allowlist?.entries.get(key) ?? fresh;
    changed.set(key, {
      ...entry,
      classes: [...withoutUnusedClasses(cluster, entry), classUse(name, backendRef.backend)],
    });
  }
  return changed;
}

/** A class that can make no volumes is recorded only while a PV or a snapshot has yet to be found at its back end. */
function isNeeded({ pvs, contents, names }: Cluster, { config, location }: StorageClass): boolean {
  if (!(config instanceof Failure)) return true;
  if ([...contents.values()].some(({ driver, handle, record }) => driver === names.csiDriver && handle && !record))
    return true;
  const mayBeThere = ({ details }: PV): boolean =>
    details?.legacy !== undefined &&
    !details.record &&
    [undefined, location?.backendType.name].includes(details.legacy.backend);
  return [...pvs.values()].some(mayBeThere);
}

const MOST_UNUSED_CLASSES = 50;

/** Drops the oldest of the classes that are gone and that no claim or PV names, but for one of each back end. */
function withoutUnusedClasses({ classes, claims, pvs }: Cluster, entry: AllowlistEntry): string[] {
  if (entry.classes.length <= MOST_UNUSED_CLASSES) return entry.classes;
  const named = new Set(
    [...claims.values(), ...Array.from(pvs.values(), (pv) => pv.details)].map((one) => one?.className),
  );
  const uses = usesOf(entry);
  const isLastOfKind = (use: (typeof uses)[number]): boolean =>
    uses.findLast(({ backend }) => backend === use.backend) === use;
  const unused = uses.filter((use) => !classes.get(use.className) && !named.has(use.className) && !isLastOfKind(use));
  const dropped = new Set(
    unused.slice(0, -MOST_UNUSED_CLASSES).map(({ className, backend }) => classUse(className, backend)),
  );
  return entry.classes.filter((use) => !dropped.has(use));
}
