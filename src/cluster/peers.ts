import type { V1ClusterRoleBinding } from "@kubernetes/client-node";
import { Failure } from "../base/failure.ts";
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

/** Who else provisions in this cluster, going by their locks. */
export class Peers {
  readonly #cluster: Cluster;
  readonly #leases: Liveness;
  /** These go by their timestamps, because a legacy provisioner never removes its lock and each start would wait for it. */
  readonly #legacyLocks = new Liveness({ atAGlance: true });
  /** The namespaces that a ClusterRoleBinding names. */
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
  }

  /** A Lease that was just handed over still counts, so that a rolling update does not look like an absence. */
  serving(provisioner: string): Lease[] {
    const hash = hashOfName(provisioner);
    const leases = [...this.#cluster.leases.values()];
    return leases.filter((lease) => lease.labels[KEYS.nameHash] === hash && this.#leases.remainingMs(lease) > 0);
  }

  /** Why this deployment must leave its name to another, if it must. */
  rival(): Failure | undefined {
    const { names, namespace, legacyLocks } = this.#cluster;
    const [lock] = legacyLocks.values();
    if (lock?.holder && this.#legacyLocks.remainingMs(lock) > 0) {
      return new Failure(
        "Conflict",
        `the old provisioner ${lock.holder} is still running as ${names.provisioner}: it holds Endpoints ${lock.key}`,
        {
          fix: "Scale the old provisioner down. Stowage starts when its lock expires.",
        },
      );
    }
    const senior = this.#seniors().find((lease) => this.#privileged?.has(lease.namespace ?? "") ?? true);
    return (
      senior &&
      new Failure("Conflict", `the Stowage in namespace ${senior.namespace} already serves ${names.provisioner}`, {
        fix: `Give the deployment in namespace ${namespace} another PROVISIONER_NAME, or remove one of the two.`,
      })
    );
  }

  /**
   * A tenant can write a Lease that looks like a Stowage's, but cannot bind a cluster role to its service accounts.
   * Until this has told the two apart, or if it may not, every Lease counts.
   */
  async checkRivals(client: KubeClient, signal: AbortSignal): Promise<void> {
    const uids = this.#seniors()
      .map(({ uid }) => uid)
      .join();
    if (uids === this.#checked.uids && performance.now() < this.#checked.until) return;
    this.#checked = { uids, until: performance.now() + RECHECK_MS };
    const namespaces = new Set<string>();
    const list = async (): Promise<Set<string>> => {
      await client.list<V1ClusterRoleBinding>({ resource: CLUSTER_ROLE_BINDINGS }, {}, signal, ({ subjects = [] }) => {
        for (const { name, namespace } of subjects) namespaces.add(namespace ?? SERVICE_ACCOUNT.exec(name)?.[1] ?? "");
      });
      return namespaces;
    };
    this.#privileged = uids ? await list().catch(() => undefined) : undefined;
  }

  #seniors(): Lease[] {
    const { names, namespace, lease: own } = this.#cluster;
    return this.serving(names.provisioner).filter(
      (lease) => lease.namespace !== namespace && (!own || isSenior(lease, own)),
    );
  }
}

/** Creation times are in whole seconds, so each Lease also notes its own to break a tie. */
function isSenior(lease: Lease, than: Lease): boolean {
  if (lease.createdAt !== than.createdAt) return lease.createdAt < than.createdAt;
  const tieBreak = ({ annotations, key }: Lease): string => `${annotations[KEYS.since]} ${key}`;
  return tieBreak(lease) < tieBreak(than);
}
