// Which endpoint a claim or a PV may be taken to. Credentials go only to those in the allowlist.
import type { BackendType } from "../backends/backend-type.ts";
import type { ClassLocation } from "../backends/class-config.ts";
import { Parameters } from "../backends/shared/parameters.ts";
import { Failure } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { keyOf } from "../kube/objects.ts";
import { classUse, endpointKey, usesOf, type AllowlistEntry } from "../records/allowlist.ts";
import { isDiskId, type LegacyRecord } from "../records/legacy.ts";
import type { Cluster } from "./cluster.ts";

/** A back end, by its name and its key in the allowlist. */
export interface BackendRef {
  backend: string;
  endpoint: string;
  /** The endpoint in words, if a PV has noted it. */
  address?: string;
}

export function backendRefOf({ backendType, endpoint }: ClassLocation): BackendRef {
  return { backend: backendType.name, endpoint: endpointKey(endpoint) };
}

export function allowlistName({ namespace, names }: Cluster): string {
  return `ConfigMap ${namespace}/${names.allowlist}`;
}

/** Every back end that credentials may go to. */
export function trustedBackends(cluster: Cluster): BackendRef[] {
  return [...(cluster.allowlist?.entries ?? [])].flatMap(([endpoint, entry]) => {
    const backends = usableBy(cluster, entry).map(({ backend }) => backend);
    return Array.from(new Set(backends), (backend) => ({ backend, endpoint }));
  });
}

/** An entry whose Secret has come to name several servers is left out, since each server has one of its own. */
function usableBy(cluster: Cluster, entry: AllowlistEntry | undefined): ReturnType<typeof usesOf> {
  if (!entry || entry.revoked) return [];
  const uses = usesOf(entry);
  const backendType = cluster.backendTypeNamed(uses[0]?.backend ?? "");
  return backendType && cluster.serversOf({ backendType, endpoint: entry }).length > 1 ? [] : uses;
}

/** An entry in words, for an operator who has to make it again. */
export function addressOf(cluster: Cluster, key: string): string | undefined {
  const { url, user, secret } = cluster.allowlist?.entries.get(key) ?? {};
  return [url, user && `user ${user}`, secret && `Secret ${keyOf(secret)}`].filter(Boolean).join(", ") || undefined;
}

export function trustedEntry(cluster: Cluster, { endpoint: key, address }: BackendRef): AllowlistEntry {
  const entries = cluster.allowlist?.entries;
  const entry = entries?.get(key);
  if (entry && !entry.revoked) return entry;
  const [state, fix] = entry
    ? ["is revoked", 'Remove "revoked" from that entry to trust it again.']
    : entries?.has(key)
      ? ["cannot be read", "Correct that entry: it is JSON with url, user, secret {namespace, name} and classes."]
      : [
          "is not recorded",
          `Create a StorageClass that names ${address ? `what the PV has noted (${excerpt(address)})` : "the same address, user and Secret as before"}; it can be deleted again afterwards.`,
        ];
  throw new Failure("NotOwned", `endpoint ${key} ${state} in ${allowlistName(cluster)}`, { fix });
}

/** Whether that class has ever named that back end. An entry that cannot be read counts as having every class. */
export function classHasNamed(cluster: Cluster, className: string, { backend, endpoint }: BackendRef): boolean {
  const entries = cluster.allowlist?.entries;
  return entries?.get(endpoint)?.classes.includes(classUse(className, backend)) ?? entries?.has(endpoint) ?? false;
}

/**
 * The endpoints where an old PV's volume may be, best first: the pair that it recorded, then those of its class. A
 * PV that records no address may be at any endpoint of its back end.
 */
export function candidateBackends(cluster: Cluster, legacy: LegacyRecord, className: string | undefined): BackendRef[] {
  const { id, parameters } = legacy;
  const types = cluster.backendTypes.filter((type) =>
    legacy.backend ? type.name === legacy.backend : isDiskId(type, id),
  );
  const ranked = types.flatMap((type) => {
    const recorded = parameters && recordedKey(type, parameters, cluster.namespace);
    return [...(cluster.allowlist?.entries ?? [])].flatMap(([endpoint, entry]) => {
      const uses = usableBy(cluster, entry).filter((use) => use.backend === type.name);
      const rank = [endpoint === recorded, uses.some((use) => use.className === className), !parameters].indexOf(true);
      return uses.length > 0 && rank >= 0 ? [{ backend: type.name, endpoint, rank }] : [];
    });
  });
  return ranked.toSorted((a, b) => a.rank - b.rank).map(({ backend, endpoint }) => ({ backend, endpoint }));
}

function recordedKey(
  backendType: BackendType,
  parameters: Record<string, string>,
  namespace: string,
): string | undefined {
  try {
    return endpointKey(backendType.readEndpoint(new Parameters(parameters), namespace));
  } catch {
    return undefined;
  }
}
