import type { Backend, Call, Credentials, SecretName } from "../backends/backend.ts";
import { UNINTERRUPTED } from "../base/async.ts";
import type { Failure } from "../base/failure.ts";
import { createLogger } from "../base/log.ts";
import { Backends, type Dependent } from "../controllers/backends.ts";
import { Cluster, type Deployment } from "../controllers/cluster.ts";
import { CredentialStore } from "../controllers/credentials.ts";
import { ledgerAdditions } from "../controllers/ledger-writer.ts";
import type { Site } from "../controllers/trust.ts";
import type { KubeClient, Query } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { Wire } from "../kube/objects.ts";
import type { Target } from "../kube/resources.ts";
import { usesOf, type Ledger } from "../records/ledger.ts";
import { isFailure, outcomeOf } from "./report.ts";

type Cache = Cluster["caches"][number];

export interface Caller {
  /** The service account whose token the tool runs with, as `namespace:name`. */
  serviceAccount?: string;
  inPod: boolean;
  /** Addresses that stand in for those of classes, as a port-forward's does. */
  detours: ReadonlyMap<string, string>;
  progress(message: string): void;
}

/** The cluster as a tool sees it: listed rather than watched, and with nothing written to make it usable. */
export class Survey extends Cluster {
  readonly client: KubeClient;
  readonly caller: Caller;
  readonly backends: Backends;
  readonly task: Dependent = { dependsOn: () => undefined, interrupt: UNINTERRUPTED };
  readonly call: Call;
  /** Why a collection could not be listed. */
  readonly unread = new Map<Cache, Failure>();
  #trusted?: Ledger;

  constructor(client: KubeClient, deployment: Deployment, caller: Caller) {
    super(client, deployment);
    this.client = client;
    this.caller = caller;
    this.call = { signal: UNINTERRUPTED, progress: caller.progress };
    this.backends = new Backends(this, new SurveyedCredentials(this));
  }

  /** With the pairs that a controller would add the moment it ran. */
  override get ledger(): Ledger | undefined {
    return this.#trusted ?? super.ledger;
  }

  /** Every back end that credentials may go to. */
  get sites(): Site[] {
    return [...(this.ledger?.entries ?? [])].flatMap(([endpoint, entry]) => {
      const backends = entry && !entry.revoked ? usesOf(entry).map(({ backend }) => backend) : [];
      return Array.from(new Set(backends), (backend) => ({ backend, endpoint }));
    });
  }

  /** Lists all that the caller may. Anything but a missing permission ends the command. */
  async load(): Promise<void> {
    this.caller.progress("Reading the cluster");
    const load = async (cache: Cache): Promise<void> => {
      const failure = await outcomeOf(cache.load(UNINTERRUPTED));
      if (!failure) return;
      if (failure.code !== "Permission") throw failure;
      this.unread.set(cache, asCallers(failure));
    };
    await Promise.all(this.caches.map(load));
    // Without the ledger there is no telling what an administrator has revoked.
    if (!this.unread.has(this.ledgers)) this.#trusted = this.#withClasses();
  }

  /** Throws unless these were listed: an empty cache would pass for an empty collection. */
  require(...caches: Cache[]): void {
    const failure = caches.map((cache) => this.unread.get(cache)).find(isFailure);
    if (failure) throw failure;
  }

  async open(site: Site): Promise<Backend> {
    this.require(this.ledgers);
    return this.backends.open(site, this.task);
  }

  describe({ backend, endpoint }: Site): string {
    const { url, secret } = this.ledger?.entries.get(endpoint) ?? {};
    if (url) return `${backend} at ${url}`;
    return secret ? `${backend} with Secret ${secret.namespace}/${secret.name}` : `${backend} endpoint ${endpoint}`;
  }

  #withClasses(): Ledger {
    const { namespace, names } = this;
    const entries = new Map([...(this.ledger?.entries ?? []), ...ledgerAdditions(this)]);
    for (const [key, entry] of entries) {
      const url = this.caller.detours.get(entry?.url ?? "");
      if (entry && url) entries.set(key, { ...entry, url });
    }
    const unwritten = { key: `${namespace}/${names.ledger}`, name: names.ledger, uid: "", resourceVersion: "" };
    return { ...(this.ledger ?? unwritten), entries };
  }
}

class SurveyedCredentials extends CredentialStore {
  readonly #survey: Survey;

  constructor(survey: Survey) {
    super(survey.client, survey, UNINTERRUPTED, createLogger("silent"));
    this.#survey = survey;
  }

  override async read(name: SecretName, keys: readonly string[], signal: AbortSignal): Promise<Credentials> {
    if (name.namespace === this.#survey.namespace) this.#survey.require(this.#survey.secrets);
    return super.read(name, keys, signal);
  }
}

export async function listAll<T>(client: KubeClient, target: Target, query: Query = {}): Promise<Wire<T>[]> {
  const items: Wire<T>[] = [];
  await client.list<T>(target, query, UNINTERRUPTED, (item) => items.push(item));
  return items;
}

/** A permission that a tool lacks is its caller's, and need not be given to the controller. */
export function asCallers(failure: Failure): Failure {
  if (!hasStatus(failure, 403) || failure.code !== "Permission") return failure;
  return failure.with({ fix: "Run this command as a user who may, such as the cluster's administrator." });
}
