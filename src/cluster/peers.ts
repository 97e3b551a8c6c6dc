import type { V1ClusterRoleBinding } from "@kubernetes/client-node";
import { Failure } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { hashOfName } from "../config/names.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Lease } from "../kube/lease.ts";
import { Liveness, type Lock } from "../kube/liveness.ts";
import { CLUSTER_ROLE_BINDINGS } from "../kube/resources.ts";
import { KEYS } from "../records/keys.ts";
import type { Cluster } from "./cluster.ts";

const RECHECK_MS = 30_000;
/** Matches a service account, whether a binding names it as a user or as a group. */
const SERVICE_ACCOUNT = /^system:serviceaccounts?:([^:]+)/;

export interface Rival {
  lock: Lock;
  /** Where the lock can be read again. */
  cache: { load(signal: AbortSignal): Promise<unknown>; get(key: string): Lock | undefined };
  failure: Failure;
}

/** Who else provisions in this cluster, going by their locks. */
export class Peers {
  readonly #cluster: Cluster;
  readonly #leases: Liveness;
  /** These go by their timestamps, because a replaced driver never removes its locks and each start would wait for them. */
  readonly #legacyLocks = new Liveness({ atAGlance: true });
  readonly #sidecarLeases = new Liveness({ atAGlance: true });
  #privileged?: ReadonlySet<string>;
  #checked = { uids: "", until: 0 };

  /** A tool looks once, so by default it has only the Leases' timestamps to go by. */
  constructor(cluster: Cluster, lifetime: AbortSignal, leases = new Liveness({ atAGlance: true })) {
    this.#cluster = cluster;
    this.#leases = leases;
    const track = (liveness: Liveness) => (key: string, lock: Lock | undefined) =>
      lock ? liveness.remainingMs(lock) : liveness.forget(key);
    cluster.leases.subscribe(lifetime, track(this.#leases));
    cluster.legacyLocks.subscribe(lifetime, track(this.#legacyLocks));
    for (const cache of cluster.sidecarLeases) cache.subscribe(lifetime, track(this.#sidecarLeases));
  }

  /** A Lease that was just handed over still counts, so that a rolling update does not look like an absence. */
  serving(provisioner: string): Lease[] {
    const hash = hashOfName(provisioner);
    const leases = [...this.#cluster.leases.values()];
    return leases.filter((lease) => lease.labels[KEYS.nameHash] === hash && this.#leases.remainingMs(lease) > 0);
  }

  /** Why this deployment must leave its name to another, if it must. */
  rival(): Failure | undefined {
    return this.rivals()[0]?.failure;
  }

  rivals(): Rival[] {
    const { names, namespace, legacyLocks, leases } = this.#cluster;
    const conflict = (cause: string, fix: string): Failure => new Failure("Conflict", cause, { fix });
    const isPrivileged = (lease: Lease): boolean => this.#privileged?.has(lease.namespace ?? "") ?? true;
    const provisioners = [...legacyLocks.values()]
      .filter((lock) => lock.holder && this.#legacyLocks.remainingMs(lock) > 0)
      .map((lock) => {
        const cause = `the old provisioner ${lock.holder} is still running as ${names.provisioner}: it holds Endpoints ${lock.key}`;
        const fix = "Scale the old provisioner down. Stowage starts when its lock expires.";
        return { lock, cache: legacyLocks, failure: conflict(cause, fix) };
      });
    const sidecars = this.#liveSidecars()
      .filter(({ lock }) => isPrivileged(lock))
      .map(({ lock, cache }) => {
        const cause = `the old driver ${names.csiDriver} is still running: its sidecar ${excerpt(lock.holder, 100)} holds Lease ${lock.key}`;
        const fix = `Remove that driver's controller from namespace ${lock.namespace}, and from whatever would install it again. Stowage starts when the Lease expires.`;
        return { lock, cache, failure: conflict(cause, fix) };
      });
    const seniors = this.#seniors()
      .filter(isPrivileged)
      .map((lock) => {
        const cause = `the Stowage in namespace ${lock.namespace} already serves ${names.provisioner}`;
        const fix = `Give the deployment in namespace ${namespace} another PROVISIONER_NAME, or remove one of the two.`;
        return { lock, cache: leases, failure: conflict(cause, fix) };
      });
    return [...provisioners, ...sidecars, ...seniors];
  }

  /**
   * A tenant can write a Lease that looks like a Stowage's or a sidecar's, but cannot bind a cluster role to its service accounts.
   * Until this has told the two apart, or if it may not, every Lease counts.
   */
  async checkRivals(client: KubeClient, signal: AbortSignal): Promise<void> {
    const uids = [...this.#seniors(), ...this.#liveSidecars().map(({ lock }) => lock)].map(({ uid }) => uid).join();
    if (uids === this.#checked.uids && performance.now() < this.#checked.until) return;
    this.#checked = { uids, until: performance.now() + RECHECK_MS };
    this.#privileged = uids ? await privilegedNamespaces(client, signal).catch(() => undefined) : undefined;
  }

  #liveSidecars(): { lock: Lease; cache: Rival["cache"] }[] {
    return this.#cluster.sidecarLeases.flatMap((cache) =>
      [...cache.values()]
        .filter((lock) => lock.holder && this.#sidecarLeases.remainingMs(lock) > 0)
        .map((lock) => ({ lock, cache })),
    );
  }

  #seniors(): Lease[] {
    const { names, namespace, lease: own } = this.#cluster;
    return this.serving(names.provisioner).filter(
      (lease) => lease.namespace !== namespace && (!own || isSenior(lease, own)),
    );
  }
}

/** The namespaces that a ClusterRoleBinding names. */
export async function privilegedNamespaces(client: KubeClient, signal: AbortSignal): Promise<Set<string>> {
  const namespaces = new Set<string>();
  await client.list<V1ClusterRoleBinding>({ resource: CLUSTER_ROLE_BINDINGS }, {}, signal, ({ subjects = [] }) => {
    for (const { name, namespace } of subjects) namespaces.add(namespace ?? SERVICE_ACCOUNT.exec(name)?.[1] ?? "");
  });
  return namespaces;
}

/** Creation times are in whole seconds, so each Lease also notes its own to break a tie. */
function isSenior(lease: Lease, than: Lease): boolean {
  if (lease.createdAt !== than.createdAt) return lease.createdAt < than.createdAt;
  const tieBreak = ({ annotations, key }: Lease): string => `${annotations[KEYS.since]} ${key}`;
  return tieBreak(lease) < tieBreak(than);
}
