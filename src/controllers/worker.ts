import { asFailure } from "../base/failure.ts";
import type { Stored } from "../kube/objects.ts";
import { REST, WorkQueue } from "../kube/work-queue.ts";
import type { Context, Controller } from "./controller.ts";
import { isStale } from "./reporter.ts";

export interface Worker {
  queue: WorkQueue;
  /** Looks at an object again because something that its decision reads has changed. */
  review(key: string | undefined): void;
  reviewAll(): void;
}

/** Feeds a controller its objects, and then the changes to them, until the shift ends. */
export function startWorker<T extends Stored>({ client, shift }: Context, controller: Controller<T>): Worker {
  const { cache } = controller;
  const queue = new WorkQueue(async (key, task) => {
    const object = cache.get(key);
    if (!object) return REST;
    try {
      shift.assertHeld();
      return (await controller.reconcile(object, task)) ?? REST;
    } catch (error) {
      if (shift.signal.aborted) return REST;
      // The watch is about to bring the change that made this run stale, and that starts the next.
      if (isStale(error)) return { next: "recheck", afterMs: 1_000 };
      const failure = asFailure(error);
      await controller.explain(cache.get(key) ?? object, failure, task).catch(() => undefined);
      return { next: "retry", atLeastMs: failure.retryAfterMs };
    }
  });

  const deferred = new Set<string>();
  const defer = (key: string): void => {
    if (deferred.has(key)) return;
    deferred.add(key);
    client.traffic.defer(async () => {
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

  cache.subscribe(shift.signal, (key, after, before) => {
    if (before && before.uid !== after?.uid) controller.forget?.(before);
    if (before && (before.uid !== after?.uid || controller.wakes(after, before)) && queue.has(key)) queue.wake(key);
    else review(key);
  });
  reviewAll();
  return { queue, review, reviewAll };
}
