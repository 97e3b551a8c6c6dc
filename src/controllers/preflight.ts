import { backOffMs, sleep } from "../base/async.ts";
import { asFailure, type Failure } from "../base/failure.ts";
import { ownerTag } from "../config/names.ts";
import { findMissing } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import { missingPermission } from "../kube/errors.ts";
import type { Deployment } from "../cluster/cluster.ts";
import { CLUSTER_ANCHOR, requiredPermissions } from "../cluster/permissions.ts";

/** What a replica asks once, at its start. Each question is repeated until its answer is good. */
export class Preflight {
  /** Absent until the cluster is identified. */
  ownerTag?: string;
  /** Why it is not. */
  identityFailure?: Failure;
  /** Absent until the API server has answered. */
  missingPermissions?: readonly Failure[];
  readonly #client: KubeClient;
  readonly #deployment: Deployment;
  readonly #signal: AbortSignal;

  constructor(client: KubeClient, deployment: Deployment, signal: AbortSignal) {
    this.#client = client;
    this.#deployment = deployment;
    this.#signal = signal;
  }

  identifyCluster(): Promise<void> {
    return this.#untilDone(async () => {
      try {
        const anchor = await this.#client.get(CLUSTER_ANCHOR, { signal: this.#signal });
        this.ownerTag = anchor && ownerTag(anchor.metadata.uid, this.#deployment.names.provisioner);
        this.identityFailure = undefined;
      } catch (error) {
        this.identityFailure = asFailure(error);
      }
      return this.ownerTag !== undefined;
    });
  }

  /** `onMissing` hears of each missing permission once. */
  checkPermissions(onMissing: (failure: Failure) => void): Promise<void> {
    const required = requiredPermissions(this.#deployment.namespace);
    return this.#untilDone(async () => {
      const missing = await findMissing(this.#client, required, this.#signal).catch(() => undefined);
      if (!missing) return false;
      const known = new Set(this.missingPermissions?.map(({ message }) => message));
      this.missingPermissions = missing.map(({ verb, ...target }) => missingPermission(verb, target));
      for (const failure of this.missingPermissions) if (!known.has(failure.message)) onMissing(failure);
      return missing.length === 0;
    });
  }

  async #untilDone(attempt: () => Promise<boolean>): Promise<void> {
    for (let tries = 1; !this.#signal.aborted && !(await attempt()); tries++) {
      await sleep(backOffMs(tries, 250, 3_000), this.#signal).catch(() => undefined);
    }
  }
}
