import type { V1Secret } from "@kubernetes/client-node";
import type { BackendType, Credentials, Endpoint, SecretName } from "../backends/backend-type.ts";
import type { RejectionLog } from "../backends/shared/login.ts";
import { Parameters } from "../backends/shared/parameters.ts";
import { abortable } from "../base/async.ts";
import { Failure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import { clean } from "../base/text.ts";
import type { KubeClient } from "../kube/client.ts";
import { keyOf } from "../kube/objects.ts";
import { named, SECRETS } from "../kube/resources.ts";
import { WatchCache } from "../kube/watch-cache.ts";
import { readSecret, type Secret } from "../records/secret.ts";
import type { Cluster } from "./cluster.ts";
import { rejectionLog } from "./rejections.ts";

/** A watch that is failing, as for want of a permission, ends once nothing has asked for its Secret for this long. */
const FORBIDDEN_WATCH_LIFETIME_MS = 60_000;

interface ForeignWatch {
  cache: WatchCache<V1Secret, Secret>;
  idle: NodeJS.Timeout;
}

/** The Secret is missing, or has the wrong type. */
export class UnusableSecret extends Failure {}

/** Reads credentials. A Secret outside the storage namespace gets a watch of its own on first use. */
export class CredentialStore {
  /** Hears of each change to a Secret outside the storage namespace, or to our right to read it. */
  onForeignChange?: (secretKey: string) => void;
  readonly #client: KubeClient;
  readonly #cluster: Cluster;
  readonly #lifetime: AbortSignal;
  readonly #log: Logger;
  readonly #foreign = new Map<string, ForeignWatch>();

  constructor(client: KubeClient, cluster: Cluster, lifetime: AbortSignal, log: Logger) {
    this.#client = client;
    this.#cluster = cluster;
    this.#lifetime = lifetime;
    this.#log = log;
  }

  /** `keys` are those to suggest if the Secret is missing. */
  async read(name: SecretName, keys: readonly string[], signal: AbortSignal): Promise<Credentials> {
    const { provisioner } = this.#cluster.names;
    const secret = await this.find(name, signal);
    if (secret?.credentials) return secret.credentials;
    throw secret ? wrongType(name, secret.type, provisioner) : missingSecret(name, keys, provisioner);
  }

  /** The endpoint itself, or the one that its Secret selects. */
  async resolve(type: BackendType, endpoint: Endpoint, signal: AbortSignal): Promise<Endpoint> {
    const { loginSelector } = type;
    if (!loginSelector || !endpoint.secret) return endpoint;
    const user = (await this.find(endpoint.secret, signal))?.selector?.[loginSelector];
    if (user === undefined) return endpoint;
    return { ...type.readEndpoint(new Parameters({}), this.#cluster.namespace), user: clean(user) || undefined };
  }

  protected async find(name: SecretName, signal: AbortSignal): Promise<Secret | undefined> {
    const { namespace, secrets } = this.#cluster;
    return (name.namespace === namespace ? secrets : await this.#watchForeign(name, signal)).get(keyOf(name));
  }

  /** For a Secret that has just been read. `user` tells apart the logins that one Secret holds. */
  rejectionsOf(name: SecretName, user: string | undefined): RejectionLog | undefined {
    const secret = (this.#foreign.get(keyOf(name))?.cache ?? this.#cluster.secrets).get(keyOf(name));
    return secret && rejectionLog(this.#client, this.#cluster, secret, user);
  }

  async #watchForeign(name: SecretName, signal: AbortSignal): Promise<WatchCache<V1Secret, Secret>> {
    const { cache, idle } = this.#foreign.get(keyOf(name)) ?? this.#startWatch(name);
    idle.refresh();
    if (!cache.synced) await abortable(cache.firstAnswer, signal);
    if (cache.failure?.code === "Permission") {
      throw cache.failure.with({
        message: `cannot read Secret ${keyOf(name)}: ${cache.failure.message}`,
        fix:
          `Give Stowage's service account a Role in namespace ${name.namespace}: kubectl -n ${name.namespace} create role ` +
          `stowage-credentials --verb=get,list,watch --resource=secrets --resource-name=${name.name}, and a RoleBinding ` +
          `for it. Or keep the Secret in namespace ${this.#cluster.namespace}.`,
      });
    }
    if (!cache.synced && cache.failure) throw cache.failure;
    return cache;
  }

  #startWatch(name: SecretName): ForeignWatch {
    const key = keyOf(name);
    const cache = new WatchCache<V1Secret, Secret>(this.#client, {
      resource: SECRETS,
      namespace: name.namespace,
      query: named(name.name),
      read: (raw) => readSecret(raw, this.#cluster),
    });
    const giveUp = new AbortController();
    const signal = AbortSignal.any([this.#lifetime, giveUp.signal]);
    const idle = setTimeout(() => {
      if (!cache.failure) return void idle.refresh();
      this.#foreign.delete(key);
      giveUp.abort();
    }, FORBIDDEN_WATCH_LIFETIME_MS).unref();
    const announce = (): void => this.onForeignChange?.(key);
    cache.subscribe(signal, announce);
    void cache.run(signal, this.#log, announce);
    const watch = { cache, idle };
    this.#foreign.set(key, watch);
    return watch;
  }
}

export function missingSecret(name: SecretName, keys: readonly string[], provisioner: string): Failure {
  const literals = keys.map((key) => `--from-literal=${key}=…`).join(" ");
  return new UnusableSecret("Credentials", `Secret ${keyOf(name)} does not exist`, {
    fix: `Create it: kubectl -n ${name.namespace} create secret generic ${name.name} --type=${provisioner} ${literals}`,
  });
}

/** The start of a pipeline that passes on a Secret with another type, and with `metadata` changed. */
export function retypedSecret({ namespace, name }: SecretName, type: string, metadata: object = {}): string {
  const patch = JSON.stringify({
    type,
    metadata: { uid: null, resourceVersion: null, annotations: null, ...metadata },
  });
  return `kubectl -n ${namespace} get secret ${name} -o json | kubectl patch --local -f - --type=merge -p '${patch}' -o json`;
}

function wrongType(name: SecretName, type: string, provisioner: string): Failure {
  const cause = `Secret ${keyOf(name)} has type "${type}", but it must have type "${provisioner}"`;
  const replace = `${retypedSecret(name, provisioner)} | kubectl -n ${name.namespace} replace --force -f -`;
  return new UnusableSecret("Credentials", cause, {
    fix: `A Secret's type cannot be edited, so replace it with a copy of the right type: ${replace}`,
  });
}
