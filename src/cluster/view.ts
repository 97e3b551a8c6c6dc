import type { SecretName } from "../backends/backend-type.ts";
import type { Backend, Call } from "../backends/backend.ts";
import { UNINTERRUPTED } from "../base/async.ts";
import { asFailure, Failure } from "../base/failure.ts";
import { createLogger } from "../base/log.ts";
import type { Secret } from "../records/secret.ts";
import { allowlistAdditions } from "./allowlist-writer.ts";
import { Backends, type Dependent } from "./backends.ts";
import { Cluster, type Deployment } from "./cluster.ts";
import { CredentialStore } from "./credentials.ts";
import { trustedBackends, type BackendRef } from "./endpoints.ts";
import type { KubeClient, Query } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { Wire } from "../kube/objects.ts";
import type { Target } from "../kube/resources.ts";
import type { Allowlist } from "../records/allowlist.ts";
import { isFailure, outcomeOf } from "./findings.ts";

type Cache = Cluster["caches"][number];

export interface Caller {
  /** The service account whose token the tool runs with, as `namespace:name`. */
  serviceAccount?: string;
  inPod: boolean;
  /** Addresses that stand in for those of classes, as a port-forward's does. */
  urlOverrides: ReadonlyMap<string, string>;
  progress(message: string): void;
}

/** The cluster as a tool sees it: listed rather than watched, and with nothing written to make it usable. */
export class ClusterView extends Cluster {
  readonly client: KubeClient;
  readonly caller: Caller;
  readonly credentials: CredentialStore;
  readonly backends: Backends;
  readonly task: Dependent = { dependsOn: () => undefined, interrupt: UNINTERRUPTED };
  readonly call: Call;
  /** Why a collection could not be listed. */
  readonly unread = new Map<Cache, Failure>();
  #trusted?: Allowlist;
  #unidentified?: Failure;

  constructor(client: KubeClient, deployment: Deployment, caller: Caller) {
    super(client, deployment);
    this.client = client;
    this.caller = caller;
    this.call = { signal: UNINTERRUPTED, progress: caller.progress };
    this.credentials = new ListedCredentials(this);
    this.backends = new Backends(this, this.credentials);
  }

  /** It includes the endpoints that the classes name and that a controller has yet to add. */
  override get allowlist(): Allowlist | undefined {
    return this.#trusted ?? super.allowlist;
  }

  /** Every back end that credentials may go to. */
  get backendRefs(): BackendRef[] {
    return trustedBackends(this);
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
    const identify = this.identify({}).catch(
      (error: unknown) => void (this.#unidentified = asCallers(asFailure(error))),
    );
    const optional = [this.snapshotApi, this.attributesApi].map(async (api) =>
      Promise.all((await api.discover(UNINTERRUPTED)) ? api.caches.map(load) : []),
    );
    await Promise.all([...this.caches.map(load), identify, ...optional]);
    // Without the allowlist there is no telling what an administrator has revoked.
    if (!this.unread.has(this.allowlists)) this.#trusted = this.#withClasses();
  }

  /** Throws unless these were listed: an empty cache would pass for an empty collection. */
  require(...caches: Cache[]): void {
    const failure = caches.map((cache) => this.unread.get(cache)).find(isFailure);
    if (failure) throw failure;
  }

  /** Throws unless this deployment's volumes can be told from another's. */
  requireOwnerTag(): void {
    if (this.ownerTag) return;
    throw (
      this.#unidentified ?? new Failure("NotFound", "namespace kube-system is missing", { fix: "Check the cluster." })
    );
  }

  async open(backendRef: BackendRef): Promise<Backend> {
    this.require(this.allowlists);
    return this.backends.open(backendRef, this.task);
  }

  /** Whether a class or a PV of ours has volumes with this need. */
  hasVolumesThat(need: "needsNodePlugin" | "needsInitiator"): boolean {
    return (
      this.usableClasses.some(({ config }) => config.backendType.access[need]) ||
      [...this.pvs.values()].some(({ details }) => details?.access[need] && (details.csi ?? details.record))
    );
  }

  describe({ backend, endpoint, address }: BackendRef): string {
    const { url, secret } = this.allowlist?.entries.get(endpoint) ?? {};
    if (url) return `${backend} at ${url}`;
    return secret
      ? `${backend} with Secret ${secret.namespace}/${secret.name}`
      : `${backend} endpoint ${endpoint}${address ? ` (${address})` : ""}`;
  }

  #withClasses(): Allowlist {
    const { namespace, names } = this;
    const entries = new Map([...(this.allowlist?.entries ?? []), ...allowlistAdditions(this)]);
    for (const [key, entry] of entries) {
      const url = this.caller.urlOverrides.get(entry?.url ?? "");
      if (entry && url) entries.set(key, { ...entry, url });
    }
    const unwritten = {
      key: `${namespace}/${names.allowlist}`,
      name: names.allowlist,
      uid: "",
      resourceVersion: "",
      texts: {},
    };
    return { ...(this.allowlist ?? unwritten), entries };
  }
}

class ListedCredentials extends CredentialStore {
  readonly #view: ClusterView;

  constructor(view: ClusterView) {
    super(view.client, view, UNINTERRUPTED, createLogger("silent"));
    this.#view = view;
  }

  protected override async find(name: SecretName, signal: AbortSignal): Promise<Secret | undefined> {
    if (name.namespace === this.#view.namespace) this.#view.require(this.#view.secrets);
    return super.find(name, signal);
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
