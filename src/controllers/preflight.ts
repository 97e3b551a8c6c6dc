import { backOffMs, sleep } from "../base/async.ts";
import { asFailure, type Failure } from "../base/failure.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { findMissing, type Permission } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import { missingPermission } from "../kube/errors.ts";

/** What a replica asks once, at its start. Each question is repeated until its answer is good. */
export class Preflight {
  /** Why the cluster is not identified yet. */
  identityFailure?: Failure;
  /** Absent until the API server has answered. */
  missingPermissions?: readonly Failure[];
  readonly #client: KubeClient;
  readonly #cluster: Cluster;
  readonly #signal: AbortSignal;

  constructor(client: KubeClient, cluster: Cluster, signal: AbortSignal) {
    this.#client = client;
    this.#cluster = cluster;
    this.#signal = signal;
  }

  identifyCluster(): Promise<void> {
    return this.#untilDone(async () => {
      this.identityFailure = await this.#cluster.identify({ signal: this.#signal }).then(() => undefined, asFailure);
      if (this.identityFailure) throw this.identityFailure;
      return this.#cluster.ownerTag !== undefined;
    });
  }

  /** `onMissing` hears of each missing permission once. */
  checkPermissions(required: readonly Permission[], onMissing: (failure: Failure) => void): Promise<void> {
    return this.#untilDone(async () => {
      const missing = await findMissing(this.#client, required, this.#signal);
      const known = new Set(this.missingPermissions?.map(({ message }) => message));
      this.missingPermissions = missing.map(({ verb, ...target }) => missingPermission(verb, target));
      for (const failure of this.missingPermissions) if (!known.has(failure.message)) onMissing(failure);
      return missing.length === 0;
    });
  }

  async #untilDone(attempt: () => Promise<boolean>): Promise<void> {
    for (let tries = 1; !this.#signal.aborted; tries++) {
      const outcome = await attempt().catch(asFailure);
      if (outcome === true) return;
      const waitMs = Math.max(backOffMs(tries, 250, 3_000), outcome ? outcome.retryAfterMs : 0);
      await sleep(waitMs, this.#signal).catch(() => undefined);
    }
  }
}
