// Which endpoint a claim or a PV may be taken to. Credentials go only to pairs in the ledger.
import type { BackendType } from "../backends/backend-type.ts";
import type { ParsedClass } from "../backends/class-config.ts";
import { Parameters } from "../backends/parameters.ts";
import { Failure } from "../base/failure.ts";
import { classUse, endpointKey, usesOf, type AllowlistEntry } from "../records/allowlist.ts";
import type { LegacyRecord } from "../records/legacy.ts";
import type { Cluster } from "./cluster.ts";

/** A back end, by driver name and ledger key. */
export interface BackendRef {
  backend: string;
  endpoint: string;
}

export function backendRefOf({ backendType, endpoint }: ParsedClass): BackendRef {
  return { backend: backendType.name, endpoint: endpointKey(endpoint) };
}

export function allowlistName({ namespace, names }: Cluster): string {
  return `ConfigMap ${namespace}/${names.allowlist}`;
}

export function trustedEntry(cluster: Cluster, key: string): AllowlistEntry {
  const entries = cluster.allowlist?.entries;
  const entry = entries?.get(key);
  if (entry && !entry.revoked) return entry;
  const [state, fix] = entry
    ? ["is revoked", 'Remove "revoked" from that entry to trust it again.']
    : entries?.has(key)
      ? ["cannot be read", "Correct that entry: it is JSON with url, user, secret {namespace, name} and classes."]
      : [
          "is not recorded",
          "Create a StorageClass that names the same address, user and Secret as before; it can be deleted again afterwards.",
        ];
  throw new Failure("NotOwned", `endpoint ${key} ${state} in ${allowlistName(cluster)}`, { fix });
}

/** Whether that class has ever named that back end. An entry that cannot be read gets the benefit of the doubt. */
export function classHasNamed(cluster: Cluster, className: string, { backend, endpoint }: BackendRef): boolean {
  const entries = cluster.allowlist?.entries;
  return entries?.get(endpoint)?.classes.includes(classUse(className, backend)) ?? entries?.has(endpoint) ?? false;
}

/**
 * The endpoints where an old PV's volume may be, best first: the pair that it recorded, then those of its class. A
 * PV that records no address may be at any endpoint of its back end.
 */
export function candidateBackends(cluster: Cluster, legacy: LegacyRecord, className: string | undefined): BackendRef[] {
  const { backend, parameters } = legacy;
  const backendType = cluster.backendTypeNamed(backend);
  const recorded = backendType && parameters && recordedKey(backendType, parameters, cluster.namespace);
  const ranked = [...(cluster.allowlist?.entries ?? [])].flatMap(([endpoint, entry]) => {
    const uses = entry && !entry.revoked ? usesOf(entry).filter((use) => use.backend === backend) : [];
    if (uses.length === 0) return [];
    if (endpoint === recorded) return [{ endpoint, rank: 0 }];
    if (uses.some((use) => use.className === className)) return [{ endpoint, rank: 1 }];
    return parameters ? [] : [{ endpoint, rank: 2 }];
  });
  return ranked.toSorted((a, b) => a.rank - b.rank).map(({ endpoint }) => ({ backend, endpoint }));
}

function recordedKey(
  backendType: BackendType,
  parameters: Record<string, string>,
  namespace: string,
): string | undefined {
  try {
    return endpointKey(backendType.parseParameters(new Parameters(parameters), namespace).endpoint);
  } catch {
    return undefined;
  }
}
