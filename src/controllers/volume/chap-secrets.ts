import type { Volume } from "../../backends/backend.ts";
import type { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { tolerate } from "../../kube/errors.ts";
import { SECRETS } from "../../kube/resources.ts";
import { buildChapSecret, chapSecretName, volumeIdOfChapSecret, type Secret } from "../../records/secret.ts";
import type { Context, Controller } from "../controller.ts";
import { about } from "../events.ts";

export async function ensureChapSecret(
  { cluster, report, leaderGuard }: Context,
  { id, access }: Volume,
): Promise<void> {
  if (access.kind !== "iscsi" || !access.chap) return;
  const secret = buildChapSecret(cluster.names, cluster.namespace, id, access.chap);
  await report.step("chap", `write the CHAP Secret of volume ${id}`, () =>
    cluster.secrets.create(secret, leaderGuard).catch(tolerate(409)),
  );
}

export async function deleteChapSecret({ client, cluster, leaderGuard }: Context, volumeId: string): Promise<void> {
  await client.delete(
    { resource: SECRETS, namespace: cluster.namespace, name: chapSecretName(volumeId) },
    {},
    leaderGuard,
  );
}

/** Twice as long as the API server works on a request. */
const LATEST_WRITE_MS = 120_000;

/** Removes a CHAP Secret whose write, given up for lost or sent by an earlier leader, lands after its volume has gone. */
export class StraySecretController implements Controller<Secret> {
  readonly cache: Cluster["secrets"];
  readonly #context: Context;
  readonly #destroyed = new Set<string>();

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.secrets;
  }

  noteDestroyed(volumeId: string): void {
    this.#destroyed.add(volumeId);
    setTimeout(() => this.#destroyed.delete(volumeId), LATEST_WRITE_MS).unref();
  }

  needsWork({ name }: Secret): boolean {
    return this.#destroyed.has(volumeIdOfChapSecret(name) ?? "");
  }

  wakes(): boolean {
    return false;
  }

  async reconcile({ name }: Secret): Promise<void> {
    const volumeId = volumeIdOfChapSecret(name);
    if (volumeId) await deleteChapSecret(this.#context, volumeId);
  }

  async recordFailure(secret: Secret, failure: Failure): Promise<void> {
    this.#context.report.fail([about(SECRETS, secret)], "VolumeFailedDelete", failure);
  }
}
