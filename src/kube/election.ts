import type { V1Lease } from "@kubernetes/client-node";
import { abortable, deferred, sleep } from "../base/async.ts";
import { asFailure, type Failure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import type { KubeClient, RequestOptions } from "./client.ts";
import { hasStatus } from "./errors.ts";
import { microTime, type Lease } from "./lease.ts";
import { Liveness } from "./liveness.ts";
import { keyOf, targetOf } from "./objects.ts";
import { LEASES } from "./resources.ts";
import { Leadership } from "./leadership.ts";
import type { WatchCache } from "./watch-cache.ts";

const HANDOVER_TIMEOUT_MS = 2_000;

export interface Candidacy {
  namespace: string;
  name: string;
  identity: string;
  durationSeconds: number;
  labels: Record<string, string>;
  /** Set when the Lease is first made. */
  annotations(): Record<string, string>;
}

/** Leader election on one Lease. Standbys watch it, so a handover takes one round trip. */
export class Election {
  readonly #client: KubeClient;
  readonly #leases: WatchCache<V1Lease, Lease>;
  readonly #candidacy: Candidacy;
  readonly #log: Logger;
  readonly #liveness = new Liveness();
  readonly #renewDeadlineMs: number;
  readonly #retryPeriodMs: number;
  #changed = deferred();
  /** The newest copy that a request returned. The watch misses a Lease that has lost its label. */
  #fetched?: Lease;
  #failure?: Failure;

  constructor(client: KubeClient, leases: WatchCache<V1Lease, Lease>, candidacy: Candidacy, log: Logger) {
    this.#client = client;
    this.#leases = leases;
    this.#candidacy = candidacy;
    this.#log = log;
    this.#renewDeadlineMs = (candidacy.durationSeconds * 1000 * 2) / 3;
    this.#retryPeriodMs = (candidacy.durationSeconds * 1000 * 2) / 15;
  }

  /** Why the Lease cannot be used at present. */
  get failure(): Failure | undefined {
    return this.#failure;
  }

  get lease(): Lease | undefined {
    return this.#leases.get(keyOf(this.#candidacy)) ?? this.#fetched;
  }

  /** Calls `lead` for each term won. It must return soon after the term ends or `shutdown` fires. */
  async run(shutdown: AbortSignal, lead: (leadership: Leadership) => Promise<void>): Promise<void> {
    this.#leases.subscribe(shutdown, (key, lease) => {
      if (key !== keyOf(this.#candidacy)) return;
      this.#fetched = undefined;
      if (lease) this.#liveness.remainingMs(lease);
      this.#changed.resolve();
    });
    while (!shutdown.aborted) {
      const until = await this.#stand(shutdown);
      if (until === undefined) continue;
      const leadership = new Leadership(until);
      this.#log.info({ identity: this.#candidacy.identity }, "leading");
      const renewing = this.#keepRenewing(leadership);
      await lead(leadership).finally(() => leadership.end());
      await renewing;
      if (!shutdown.aborted) this.#log.warn("lost the Lease; standing by");
    }
    await this.#handOver();
  }

  /** One try at the Lease, or one wait for it. */
  async #stand(shutdown: AbortSignal): Promise<number | undefined> {
    this.#changed = deferred();
    const { lease } = this;
    const heldByOther = lease && lease.holder !== "" && lease.holder !== this.#candidacy.identity;
    let waitMs = heldByOther ? this.#liveness.remainingMs(lease) : 0;
    if (waitMs === 0) {
      const until = await this.#claim(shutdown);
      if (until !== undefined) return until;
      waitMs = this.#orLongerIfAsked(Math.min(this.#retryPeriodMs, 500));
    } else this.#failure = undefined;
    const timer = setTimeout(this.#changed.resolve, waitMs);
    await abortable(this.#changed.promise, shutdown).catch(() => undefined);
    clearTimeout(timer);
    return undefined;
  }

  async #keepRenewing(leadership: Leadership): Promise<void> {
    for (let renewed = true; ;) {
      const waitMs = renewed ? this.#retryPeriodMs : this.#orLongerIfAsked(this.#retryPeriodMs / 4);
      await sleep(waitMs, leadership.signal).catch(() => undefined);
      if (this.lease && this.lease.holder !== this.#candidacy.identity) leadership.end();
      if (!leadership.held) return;
      const until = await this.#claim(leadership.signal);
      renewed = until !== undefined;
      if (until !== undefined) leadership.extend(until);
    }
  }

  #orLongerIfAsked(waitMs: number): number {
    return Math.max(waitMs, this.#failure?.retryAfterMs ?? 0);
  }

  /** Takes or renews the Lease as last seen, and resolves with the time until which that makes us leader. */
  async #claim(signal: AbortSignal): Promise<number | undefined> {
    const sentAt = performance.now();
    const options: RequestOptions = { lane: "lease", signal, timeoutMs: this.#renewDeadlineMs / 2 };
    try {
      this.#fetched = await this.#write(this.lease, options).catch(async (error) => {
        if (hasStatus(error, 404)) return this.#write(undefined, options);
        if (hasStatus(error, 409)) this.#fetched = await this.#leases.fetch(this.#candidacy, options);
        throw error;
      });
      this.#failure = undefined;
      return sentAt + this.#renewDeadlineMs;
    } catch (error) {
      if (signal.aborted || hasStatus(error, 409)) return undefined;
      const failure = asFailure(error);
      if (failure.message !== this.#failure?.message) this.#log.warn(`cannot use the Lease: ${failure.explanation}`);
      this.#failure = failure;
      return undefined;
    }
  }

  #write(lease: Lease | undefined, options: RequestOptions): Promise<Lease> {
    const { namespace, name, identity, durationSeconds, labels, annotations } = this.#candidacy;
    const now = microTime();
    const renewal = { holderIdentity: identity, leaseDurationSeconds: durationSeconds, renewTime: now };
    const takeover = { ...renewal, acquireTime: now, leaseTransitions: lease ? lease.transitions + 1 : 0 };
    if (lease) return this.#patch(lease, lease.holder === identity ? renewal : takeover, options);
    const fresh = { metadata: { namespace, name, labels, annotations: annotations() }, spec: takeover };
    return this.#leases.create(fresh, options);
  }

  async #patch(lease: Lease, spec: object, options: RequestOptions): Promise<Lease> {
    const metadata = { resourceVersion: lease.resourceVersion, labels: this.#candidacy.labels };
    return this.#leases.observe(await this.#client.patch(targetOf(LEASES, lease), { metadata, spec }, options));
  }

  async #handOver(): Promise<void> {
    const options: RequestOptions = { lane: "lease", timeoutMs: HANDOVER_TIMEOUT_MS };
    const giveUp = async (lease: Lease | undefined): Promise<void> => {
      if (lease?.holder === this.#candidacy.identity) await this.#patch(lease, { holderIdentity: "" }, options);
    };
    try {
      // A renewal that was cut off by the shutdown may have landed all the same.
      await giveUp(this.lease).catch(async () => giveUp(await this.#leases.fetch(this.#candidacy, options)));
    } catch (error) {
      this.#log.warn(`cannot hand the Lease over, so it will expire: ${asFailure(error).explanation}`);
    }
  }
}
