import { setMaxListeners } from "node:events";
import { abortable, sleep } from "../base/async.ts";
import type { Failure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import { AllowlistWriter } from "../cluster/allowlist-writer.ts";
import { Backends } from "../cluster/backends.ts";
import { Cluster, type Deployment } from "../cluster/cluster.ts";
import { CredentialStore } from "../cluster/credentials.ts";
import { keptVolumes } from "../cluster/keeping.ts";
import { Peers } from "../cluster/peers.ts";
import { announceChanges, TOPICS } from "../cluster/topics.ts";
import type { KubeClient } from "../kube/client.ts";
import { Election } from "../kube/election.ts";
import { EventRecorder, type Subject } from "../kube/events.ts";
import type { Leadership } from "../kube/leadership.ts";
import { Liveness } from "../kube/liveness.ts";
import { CLAIMS } from "../kube/resources.ts";
import type { WorkQueue } from "../kube/work-queue.ts";
import { KEYS } from "../records/keys.ts";
import { FreeSpace } from "./capacity/free-space.ts";
import { startWorker, type Context, type Options } from "./controller.ts";
import { about, leaseOf, Reporter } from "./events.ts";
import { backlogOf, bytesByClass, waitingClaims, type Metrics, type Readings } from "./metrics.ts";
import { Preflight } from "./preflight.ts";
import { enabledFeatures, requiredPermissions } from "./table.ts";
import { Leaks } from "./volume/leaks.ts";

const SUPERVISION_PERIOD_MS = 200;
const HOLD_OFF_REMINDER_MS = 30_000;
/** How long work in flight may run on after SIGTERM. What is cut off is on record, and the next leader takes it up. */
const DRAIN_MS = 400;
const EVENT_FLUSH_MS = 2_000;

export interface ManagerOptions extends Deployment, Options {
  identity: string;
  leaseSeconds: number;
}

/** One running copy of the controller: warm caches always, and workers while it leads. */
export class Manager {
  readonly #client: KubeClient;
  readonly #cluster: Cluster;
  readonly #log: Logger;
  readonly #lifetime = new AbortController();
  readonly #election: Election;
  readonly #events: EventRecorder;
  readonly #report: Reporter;
  readonly #peers: Peers;
  readonly #credentials: CredentialStore;
  readonly #preflight: Preflight;
  readonly #options: Options;
  /** Present while the controllers run. */
  #context?: Context;
  #leadership?: Leadership;
  #queues?: Record<string, WorkQueue>;

  constructor(client: KubeClient, options: ManagerOptions, metrics: Metrics, log: Logger) {
    const { names, namespace, identity, leaseSeconds } = options;
    setMaxListeners(0, this.#lifetime.signal);
    this.#client = client;
    this.#log = log;
    this.#options = options;
    this.#cluster = new Cluster(client, options);
    this.#preflight = new Preflight(client, this.#cluster, this.#lifetime.signal);
    this.#peers = new Peers(this.#cluster, this.#lifetime.signal, new Liveness());
    this.#credentials = new CredentialStore(client, this.#cluster, this.#lifetime.signal, log);
    this.#events = new EventRecorder(client, { component: names.provisioner, host: identity }, () => this.#lease, log);
    this.#report = new Reporter(this.#events, metrics, log);
    const candidacy = {
      namespace,
      name: names.lease,
      identity,
      durationSeconds: leaseSeconds,
      labels: { [KEYS.nameHash]: names.hash, [KEYS.csiDriver]: names.csiDriver ?? "" },
      annotations: () => ({ [KEYS.provisioner]: names.provisioner, [KEYS.since]: new Date().toISOString() }),
    };
    this.#election = new Election(client, this.#cluster.leases, candidacy, log);
  }

  /** Why this replica is not ready. A standby is ready, and so is a leader that holds off for a rival. */
  get problems(): string[] {
    const { missingPermissions } = this.#preflight;
    const failures = [...(missingPermissions ?? []), this.#startupFailure(), this.#election.failure];
    const explained = new Set(failures.flatMap((failure) => failure?.explanation ?? []));
    const warm = missingPermissions && this.#isWarm() && this.#election.lease;
    return explained.size > 0 || warm ? [...explained] : ["starting"];
  }

  async readings(): Promise<Readings> {
    const freeBytes = (await this.#context?.shared(FreeSpace).read()) ?? new Map<string, number>();
    const leading = this.#leadership?.held ?? false;
    const entries = Object.entries(this.#queues ?? {});
    return {
      leading,
      ready: this.problems.length === 0,
      holdingOff: leading && !this.#queues,
      queueDepths: Object.fromEntries(entries.map(([name, queue]) => [name, queue.depth])),
      watchSilences: Object.fromEntries(
        this.#cluster.caches.map((cache) => [cache.source.resource.plural, cache.silentSeconds]),
      ),
      leakedVolumes: this.#context?.shared(Leaks).count() ?? new Map<string, number>(),
      freeBytes,
      provisionedBytes: bytesByClass(this.#cluster, this.#cluster.pvs.values()),
      keptBytes: bytesByClass(this.#cluster, keptVolumes(this.#cluster)),
      ...backlogOf(this.#cluster),
    };
  }

  async run(shutdown: AbortSignal): Promise<void> {
    const { signal } = this.#lifetime;
    for (const cache of this.#cluster.caches) void cache.run(signal, this.#log);
    const { snapshotApi, groupApi, attributesApi } = this.#cluster;
    for (const api of [snapshotApi, groupApi, attributesApi]) void api.run(signal, this.#log);
    const required = requiredPermissions(this.#cluster.namespace, this.#options);
    void this.#preflight.checkPermissions(required, (failure) =>
      this.#report.fail([this.#lease], "MissingPermission", failure),
    );
    const identified = this.#preflight.identifyCluster();
    // A replica that is still loading its caches would hold the Lease idle while a warm standby waits.
    const answers = Promise.all([...this.#cluster.caches, snapshotApi].map((one) => one.firstAnswer));
    await abortable(Promise.all([answers, Promise.race([identified, sleep(1_000)])]), shutdown).catch(() => undefined);
    await this.#election.run(shutdown, (leadership) => this.#lead(leadership, shutdown));
    await Promise.race([this.#events.flush(), sleep(EVENT_FLUSH_MS)]);
    this.#lifetime.abort();
  }

  get #lease(): Subject {
    return { ...leaseOf(this.#cluster), uid: this.#election.lease?.uid };
  }

  #isWarm(): boolean {
    return this.#cluster.ownerTag !== undefined && this.#cluster.caches.every((cache) => cache.synced);
  }

  /** A missing permission counts even after a first listing, because a cache that cannot watch stays stale. */
  #startupFailure(): Failure | undefined {
    const broken = this.#cluster.caches.find(
      ({ synced, failure }) => failure && (!synced || failure.code === "Permission"),
    );
    return broken?.failure ?? this.#preflight.identityFailure;
  }

  async #lead(leadership: Leadership, shutdown: AbortSignal): Promise<void> {
    this.#leadership = leadership;
    const ended = AbortSignal.any([leadership.signal, shutdown]);
    const pause = (): Promise<void> => sleep(SUPERVISION_PERIOD_MS, ended).catch(() => undefined);
    const obstacle = async (): Promise<Failure | undefined> => {
      await this.#peers.checkRivals(this.#client, ended);
      return this.#startupFailure() ?? this.#peers.rival();
    };
    const told = new Map<string, number>();
    while (!ended.aborted) {
      const failure = await obstacle();
      if (ended.aborted) break;
      const { ownerTag } = this.#cluster;
      if (failure || !ownerTag || !this.#isWarm()) {
        if (failure) this.#explainHoldOff(failure, told);
        await pause();
        continue;
      }
      told.clear();
      const stop = this.#startWork(leadership, ownerTag);
      while (!ended.aborted && !(await obstacle())) await pause();
      await stop();
    }
  }

  /** Returns the function that stops the work again. */
  #startWork(leadership: Leadership, ownerTag: string): () => Promise<void> {
    const [client, cluster] = [this.#client, this.#cluster];
    const leader = leadership.newContext();
    const leaderGuard = { signal: leader.signal, guard: leader.assertHeld };
    const queues: Record<string, WorkQueue> = (this.#queues = {});
    const instances = new Map<unknown, unknown>();
    const context: Context = (this.#context = {
      options: this.#options,
      client,
      cluster,
      backends: new Backends(cluster, this.#credentials),
      allowlist: new AllowlistWriter(client, cluster, leaderGuard, (failure) =>
        this.#report.fail([this.#lease], "EndpointsRestored", failure),
      ),
      peers: this.#peers,
      report: this.#report,
      ownerTag,
      leader,
      leaderGuard,
      announce(topic) {
        for (const name in queues) queues[name]?.wakeDependents(topic);
      },
      shared<T>(Service: new (context: Context) => T): T {
        if (!instances.has(Service)) instances.set(Service, new Service(context));
        return instances.get(Service) as T;
      },
    });
    const controllers = enabledFeatures(this.#options).flatMap((feature) => Object.entries(feature.start(context)));
    for (const [name, controller] of controllers) queues[name] = startWorker(context, controller);
    announceChanges(cluster, leader.signal, context.announce);
    this.#credentials.onForeignChange = (key) => context.announce(TOPICS.secret(key));
    this.#log.info("provisioning");
    return async () => {
      await Promise.race([Promise.all(Object.values(queues).map((queue) => queue.stop())), sleep(DRAIN_MS)]);
      leader.end();
      this.#queues = this.#context = undefined;
    };
  }

  #explainHoldOff(failure: Failure, told: Map<string, number>): void {
    const message = `Stowage in namespace ${this.#cluster.namespace} is holding off: ${failure.explanation}`;
    for (const subject of [this.#lease, ...waitingClaims(this.#cluster).map((claim) => about(CLAIMS, claim))]) {
      const key = `${subject.uid} ${message}`;
      if (performance.now() < (told.get(key) ?? 0)) continue;
      told.set(key, performance.now() + HOLD_OFF_REMINDER_MS);
      this.#report.tell(subject, "HoldingOff", message);
    }
  }
}
