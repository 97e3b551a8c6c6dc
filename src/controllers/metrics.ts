import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { BackendContext } from "../backends/backend-type.ts";
import { registerBuildInfo } from "../base/build-info.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Claim } from "../records/claim.ts";
import { isManaged, type PV } from "../records/pv.ts";
import { shouldDelete } from "./volume/decide.ts";

const LATENCY_BUCKETS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

/** The gauges, which are read at each scrape. */
export interface Readings {
  leading: boolean;
  ready: boolean;
  holdingOff: boolean;
  queueDepths: Readonly<Record<string, number>>;
  watchSilences: Readonly<Record<string, number>>;
  waitingClaims: number;
  oldestWaitSeconds: number;
  stuckDeletes: number;
  /** By back end. */
  leakedVolumes: ReadonlyMap<string, number>;
  /** By class. */
  freeBytes: ReadonlyMap<string, number>;
  provisionedBytes: ReadonlyMap<string, number>;
  keptBytes: ReadonlyMap<string, number>;
}

export class Metrics implements BackendContext {
  readonly #registry = new Registry();
  readonly #steps = this.#histogram("stowage_step_duration_seconds", "Time taken by steps that succeeded.", ["step"]);
  readonly #requests = this.#histogram("stowage_backend_request_duration_seconds", "Requests to back ends.", [
    "backend",
    "operation",
    "result",
  ]);
  readonly #failures = new Counter({
    name: "stowage_failures_total",
    help: "Failures, by event reason and cause.",
    labelNames: ["reason", "cause"],
    registers: [this.#registry],
  });
  readonly #leading = this.#gauge("stowage_leader", "1 while this replica holds the Lease.");
  readonly #ready = this.#gauge("stowage_ready", "1 while /readyz succeeds.");
  readonly #holdingOff = this.#gauge("stowage_holding_off", "1 while the leader may not work.");
  readonly #queueDepth = this.#gauge("stowage_queue_depth", "Objects being worked on or due for a retry.", ["queue"]);
  readonly #silence = this.#gauge("stowage_watch_silence_seconds", "Time since a watch showed life.", ["resource"]);
  readonly #waiting = this.#gauge("stowage_waiting_claims", "Claims of ours that have no volume yet.");
  readonly #oldestWait = this.#gauge("stowage_oldest_waiting_claim_seconds", "Age of the oldest of those claims.");
  readonly #stuckDeletes = this.#gauge("stowage_stuck_deletes", "Released PVs of ours whose last delete failed.");
  readonly #leaked = this.#gauge("stowage_leaked_volumes", "Volumes of ours with no PV, and not retained.", [
    "backend",
  ]);
  readonly #free = this.#gauge("stowage_class_free_bytes", "Room left for a class's new volumes.", ["storageclass"]);
  readonly #provisioned = this.#gauge("stowage_class_provisioned_bytes", "The size of a class's PVs.", [
    "storageclass",
  ]);
  readonly #kept = this.#gauge("stowage_class_kept_bytes", "The size of a class's volumes that outlast their claims.", [
    "storageclass",
  ]);

  constructor() {
    registerBuildInfo(this.#registry);
  }

  observe(backend: string, operation: string, result: string, seconds: number): void {
    this.#requests.observe({ backend, operation, result }, seconds);
  }

  observeStep(step: string, seconds: number): void {
    this.#steps.observe({ step }, seconds);
  }

  countFailure(reason: string, cause: string): void {
    this.#failures.inc({ reason, cause });
  }

  async render(readings: Readings): Promise<{ contentType: string; text: string }> {
    this.#leading.set(Number(readings.leading));
    this.#ready.set(Number(readings.ready));
    this.#holdingOff.set(Number(readings.holdingOff));
    this.#waiting.set(readings.waitingClaims);
    this.#oldestWait.set(readings.oldestWaitSeconds);
    this.#stuckDeletes.set(readings.stuckDeletes);
    for (const gauge of [this.#queueDepth, this.#leaked, this.#free, this.#provisioned, this.#kept]) gauge.reset();
    for (const [backend, count] of readings.leakedVolumes) this.#leaked.set({ backend }, count);
    for (const [storageclass, bytes] of readings.freeBytes) this.#free.set({ storageclass }, bytes);
    for (const [storageclass, bytes] of readings.provisionedBytes) this.#provisioned.set({ storageclass }, bytes);
    for (const [storageclass, bytes] of readings.keptBytes) this.#kept.set({ storageclass }, bytes);
    for (const [queue, depth] of Object.entries(readings.queueDepths)) this.#queueDepth.set({ queue }, depth);
    for (const [resource, seconds] of Object.entries(readings.watchSilences)) this.#silence.set({ resource }, seconds);
    return { contentType: this.#registry.contentType, text: await this.#registry.metrics() };
  }

  #gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name, help, labelNames, registers: [this.#registry] });
  }

  #histogram(name: string, help: string, labelNames: string[]): Histogram {
    return new Histogram({ name, help, labelNames, buckets: LATENCY_BUCKETS, registers: [this.#registry] });
  }
}

/** The claims that Kubernetes has asked us to provision and that have no volume yet. */
export function waitingClaims(cluster: Cluster): Claim[] {
  return [...cluster.claims.values()].filter(({ assigned, volumeName }) => assigned && !volumeName);
}

export function bytesByClass(cluster: Cluster, pvs: Iterable<PV>): Map<string, number> {
  const sums = new Map(cluster.ownClasses.map(({ name }) => [name, 0]));
  for (const { details } of pvs) {
    if (details?.className) sums.set(details.className, (sums.get(details.className) ?? 0) + details.bytes);
  }
  return sums;
}

export function backlogOf(cluster: Cluster): Pick<Readings, "waitingClaims" | "oldestWaitSeconds" | "stuckDeletes"> {
  const now = Date.now();
  const waiting = waitingClaims(cluster);
  const oldest = waiting.reduce((earliest, { request }) => Math.min(earliest, request?.createdAt ?? now), now);
  const stuck = [...cluster.pvs.values()].filter(
    (pv) => isManaged(pv) && pv.details.lastFailure && shouldDelete(cluster, pv),
  );
  return { waitingClaims: waiting.length, oldestWaitSeconds: (now - oldest) / 1000, stuckDeletes: stuck.length };
}
