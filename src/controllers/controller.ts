import { asFailure, type Failure } from "../base/failure.ts";
import type { AllowlistWriter } from "../cluster/allowlist-writer.ts";
import type { Backends } from "../cluster/backends.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Peers } from "../cluster/peers.ts";
import type { KubeClient, RequestOptions } from "../kube/client.ts";
import type { LeaderContext } from "../kube/leadership.ts";
import type { Edit, Stored } from "../kube/objects.ts";
import type { WatchCache } from "../kube/watch-cache.ts";
import { REST, WorkQueue, type Result, type Task } from "../kube/work-queue.ts";
import type { LifecycleCall } from "../lifecycle/locks.ts";
import { KEYS } from "../records/keys.ts";
import { claimKeyOf } from "../records/pv.ts";
import { isStale, type Reporter } from "./events.ts";
import type { Waits } from "./waits.ts";

export interface Options {
  /** Whether Nodes whose VM is off are tainted. */
  failover: boolean;
  /** Whether the scheduler is told of free space. */
  storageCapacity: boolean;
  /** How often what is attached is compared with what Kubernetes wants. */
  attachmentCheckSeconds: number;
}

/** What the controllers share while this process leads. */
export interface Context {
  options: Options;
  client: KubeClient;
  cluster: Cluster;
  backends: Backends;
  allowlist: AllowlistWriter;
  peers: Peers;
  report: Reporter;
  ownerTag: string;
  leader: LeaderContext;
  /** Options that keep a write from being sent once this process no longer leads. */
  leaderGuard: RequestOptions;
  /** Wakes the runs of every controller that depend on this topic. */
  announce(topic: string): void;
  /** The one instance of a class that several features use. It is made on first use. */
  shared<T>(service: new (context: Context) => T): T;
}

export interface Controller<T extends Stored> {
  cache: Pick<WatchCache<never, T>, "get" | "values" | "subscribe">;
  /** A cheap test that spares the queue the objects with nothing to do, which are nearly all of them. */
  needsWork(object: T): boolean;
  /** Whether no claim or pod waits for that work, so that it can be deferred. Such work must be brief. */
  canWait?(object: T): boolean;
  /** Whether a change to the object may fix a failure, and so ends a back-off. Our own notes on it must not. */
  wakes?(after: T, before: T): boolean;
  /** Subscribes to the other objects that its decisions read. */
  watch?(worker: Worker): void;
  /** Takes the next step. Resolving with nothing means rest until the object changes. */
  reconcile(object: T, task: Task): Promise<Result | void>;
  /** Puts a failure where the user will see it. */
  recordFailure(object: T, failure: Failure, task: Task): Promise<void>;
  /** Drops what is remembered about an object that is gone. */
  forget?(object: T): void;
}

export function lifecycleCall({ leader }: Context, task: Task, { progress, warn }: Waits): LifecycleCall {
  return { signal: leader.signal, interrupt: task.interrupt, guard: leader.assertHeld, progress, warn };
}

/** Keeps the last failure on the object for `stowage explain`, and writes only when the cause changes. */
export async function noteFailure(
  { leaderGuard }: Context,
  cache: { edit(item: Stored, edit: Edit, options: RequestOptions): Promise<unknown> },
  object: Stored,
  { noted, failure, task }: { noted: string | undefined; failure: Failure; task: Task },
): Promise<void> {
  if (noted === failure.explanation) return;
  const edit = { unconditional: true, annotations: { [KEYS.lastFailure]: failure.explanation } };
  await cache.edit(object, edit, { ...leaderGuard, lane: "notice", signal: task.interrupt });
}

export interface Worker {
  queue: WorkQueue;
  /** Looks at an object again because something that its decision reads has changed. */
  review(key: string | undefined): void;
  reviewAll(): void;
}

/** For a controller of claims whose decisions read their PVs. */
export function reviewClaimsOfPVs({ cluster, leader }: Context, { review }: Worker): void {
  cluster.pvs.subscribe(leader.signal, (_, after, before) => {
    const details = (after ?? before)?.details;
    review(details && claimKeyOf(details));
  });
}

/** Feeds a controller its objects, and then the changes to them, while this process leads. */
export function startWorker<T extends Stored>({ client, leader }: Context, controller: Controller<T>): WorkQueue {
  const { cache } = controller;
  const queue = new WorkQueue(async (key, task) => {
    const object = cache.get(key);
    if (!object) return REST;
    try {
      leader.assertHeld();
      return (await controller.reconcile(object, task)) ?? REST;
    } catch (error) {
      if (leader.signal.aborted) return REST;
      // The watch is about to deliver the change that made this run stale, which starts the next run sooner.
      if (isStale(error)) return { next: "recheck", afterMs: 1_000 };
      const failure = asFailure(error);
      await controller.recordFailure(cache.get(key) ?? object, failure, task).catch(() => undefined);
      return { next: "retry", atLeastMs: failure.retryAfterMs, isFirm: failure.isRetryAfterFirm };
    }
  });

  const deferred = new Set<string>();
  const defer = (key: string): void => {
    if (deferred.has(key)) return;
    deferred.add(key);
    client.priority.defer(async () => {
      deferred.delete(key);
      const object = cache.get(key);
      if (!object || !controller.canWait?.(object)) return;
      queue.touch(key);
      await queue.ran(key);
    });
  };
  const review = (key = ""): void => {
    const object = cache.get(key);
    if (!object || !controller.needsWork(object)) return;
    if (controller.canWait?.(object)) defer(key);
    else queue.touch(key);
  };
  const reviewAll = (): void => {
    for (const { key } of cache.values()) review(key);
  };

  cache.subscribe(leader.signal, (key, after, before) => {
    if (before && before.uid !== after?.uid) controller.forget?.(before);
    if (before && (before.uid !== after?.uid || controller.wakes?.(after, before)) && queue.has(key)) queue.wake(key);
    else review(key);
  });
  controller.watch?.({ queue, review, reviewAll });
  reviewAll();
  return queue;
}
