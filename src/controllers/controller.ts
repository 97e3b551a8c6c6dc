import type { Failure } from "../base/failure.ts";
import type { KubeClient, RequestOptions } from "../kube/client.ts";
import type { Edit, Stored } from "../kube/objects.ts";
import type { Shift } from "../kube/term.ts";
import type { WatchCache } from "../kube/watch-cache.ts";
import type { Result, Task } from "../kube/work-queue.ts";
import { KEYS } from "../records/keys.ts";
import type { Backends } from "./backends.ts";
import type { Cluster } from "./cluster.ts";
import type { LedgerWriter } from "./ledger-writer.ts";
import type { Reporter } from "./reporter.ts";

/** What the controllers of one shift share. */
export interface Context {
  client: KubeClient;
  cluster: Cluster;
  backends: Backends;
  ledger: LedgerWriter;
  report: Reporter;
  ownerTag: string;
  shift: Shift;
  /** Options that keep a write from being sent once the shift is over. */
  fenced: RequestOptions;
}

export interface Controller<T extends Stored> {
  cache: Pick<WatchCache<never, T>, "get" | "values" | "subscribe">;
  /** A cheap test that spares the queue the objects with nothing to do, which are nearly all of them. */
  needsWork(object: T): boolean;
  /** Whether that work holds nobody up, and so can wait for a lull. It must be brief. */
  canWait?(object: T): boolean;
  /** Whether a change may mend a failure, and so ends a back-off. Our own notes on the object must not. */
  wakes(after: T, before: T): boolean;
  /** Takes the next step. Resolving with nothing means rest until the object changes. */
  reconcile(object: T, task: Task): Promise<Result | void>;
  /** Puts a failure where the user will see it. */
  explain(object: T, failure: Failure, task: Task): Promise<void>;
  /** Drops what is remembered about an object that is gone. */
  forget?(object: T): void;
}

/** Keeps the last failure on the object for `stowage explain`, and writes only when the cause changes. */
export async function noteFailure(
  { fenced }: Context,
  cache: { edit(item: Stored, edit: Edit, options: RequestOptions): Promise<unknown> },
  object: Stored,
  { noted, failure, task }: { noted: string | undefined; failure: Failure; task: Task },
): Promise<void> {
  if (noted === failure.explanation) return;
  const edit = { unconditional: true, annotations: { [KEYS.lastFailure]: failure.explanation } };
  await cache.edit(object, edit, { ...fenced, lane: "notice", signal: task.interrupt });
}
