import { Failure } from "../base/failure.ts";
import { hashOfName } from "../config/names.ts";
import type { Lease } from "../kube/lease.ts";
import { Liveness, type Lock } from "../kube/liveness.ts";
import { KEYS } from "../records/keys.ts";
import type { Cluster } from "./cluster.ts";

/** Who else provisions in this cluster, going by their locks. */
export class Peers {
  readonly #cluster: Cluster;
  readonly #leases: Liveness;
  /** The old provisioner leaves its lock behind for good, and every start would wait that out. */
  readonly #legacyLocks = new Liveness({ atAGlance: true });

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
    const { names, namespace, legacyLocks, lease: own } = this.#cluster;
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
    const senior = this.serving(names.provisioner).find(
      (lease) => lease.namespace !== namespace && (!own || isSenior(lease, own)),
    );
    return (
      senior &&
      new Failure("Conflict", `the Stowage in namespace ${senior.namespace} already serves ${names.provisioner}`, {
        fix: `Give the deployment in namespace ${namespace} another PROVISIONER_NAME, or remove one of the two.`,
      })
    );
  }
}

/** Creation times are in whole seconds, so each Lease also notes its own to break a tie. */
function isSenior(lease: Lease, than: Lease): boolean {
  if (lease.createdAt !== than.createdAt) return lease.createdAt < than.createdAt;
  const tieBreak = ({ annotations, key }: Lease): string => `${annotations[KEYS.since]} ${key}`;
  return tieBreak(lease) < tieBreak(than);
}
