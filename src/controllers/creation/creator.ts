// The create protocol for anything that a Kubernetes object asks a back end to make: record the attempt, send the
// create, find what it made, and commit that to the cluster. docs/protocol.md says why each step is needed.
import type { Backend, Owner } from "../../backends/backend.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import type { Subject } from "../../kube/events.ts";
import type { Stored } from "../../kube/objects.ts";
import type { Task } from "../../kube/work-queue.ts";
import type { AttemptStore } from "../../lifecycle/attempt.ts";
import { ensure, findExisting, type Creation, type Ensured, type Search } from "../../lifecycle/ensure.ts";
import type { Item, ItemKind } from "../../lifecycle/items.ts";
import type { LifecycleCall } from "../../lifecycle/locks.ts";
import type { LateCreate } from "../../records/late-creates.ts";
import { lifecycleCall, type Context } from "../controller.ts";
import { staleRun, type Reason } from "../events.ts";
import { Waits } from "../waits.ts";
import { LateCreates } from "./late-creates.ts";

/** What the protocol needs to know of one kind of object, such as a claim or a VolumeSnapshotContent. */
export interface Provisionable<O extends Stored, Spec, T extends Item> {
  kind: ItemKind<Spec, T>;
  cache: { get(key: string): O | undefined };
  reasons: { progress: Reason; failure: Reason };
  subjects(object: O): Subject[];
  /** The uid that goes into the item's mark. */
  ownerUid(object: O): string;
  /** Whether the object, as it is now, still asks for a new item. */
  isWanted(object: O): boolean;
  /** Whether an item is another object's, whatever its mark says. */
  isRecorded(id: string): boolean;
}

/** What a search goes by, which is also what is stored so that the search can go on after the object has gone. */
export type Sought = BackendRef & Pick<LateCreate, "isCopy" | "sourceId" | "isBackup"> & { isUnwanted: boolean };

/** What a controller adds to that in order to make the item. */
export interface Order<Spec> extends Pick<Creation<Spec>, "mayExist" | "isRetry" | "reads" | "beforeCreate"> {
  spec(owner: Owner): Spec;
  /** The event that says that the work has begun. `ahead` counts the jobs before it at the back end. */
  announcement(ahead: number): string;
}

/** One run of the protocol for one object. */
export class Creator<O extends Stored, Spec, T extends Item> {
  readonly call: LifecycleCall;
  readonly #context: Context;
  readonly #provisionable: Provisionable<O, Spec, T>;
  readonly #object: O;
  readonly #owner: Owner;
  readonly #waits: Waits;

  /** `doing` completes "Failed to …". */
  constructor(context: Context, provisionable: Provisionable<O, Spec, T>, object: O, task: Task, doing: string) {
    const { subjects, reasons, ownerUid } = provisionable;
    this.#context = context;
    this.#provisionable = provisionable;
    this.#object = object;
    this.#owner = { tag: context.ownerTag, uid: ownerUid(object) };
    this.#waits = new Waits(context.report, task, () => subjects(object), reasons, doing);
    this.call = lifecycleCall(context, task, this.#waits);
  }

  /** The object as it is now. It throws if that no longer asks for an item, as can happen while a create is queued. */
  readonly stillWanted = (): O => {
    const latest = this.#provisionable.cache.get(this.#object.key);
    if (latest?.uid !== this.#object.uid || !this.#provisionable.isWanted(latest)) throw staleRun();
    return latest;
  };

  /** Resolves with the object's item, which is made now if there is none, and with any twins that it has. */
  ensure(backend: Backend, sought: Sought, attempts: AttemptStore, order: Order<Spec>): Promise<Ensured<T>> {
    const { leader, shared } = this.#context;
    return ensure(backend, this.#provisionable.kind.store(backend), attempts, {
      ...this.#search(sought),
      ...order,
      // An attempt that was written off may have arrived since.
      mayExist: order.mayExist || shared(LateCreates).has(this.#owner),
      spec: () => order.spec(this.#owner),
      queued: (ahead) => this.#waits.begin(order.announcement(ahead)),
      guard: () => {
        leader.assertHeld();
        this.stillWanted();
      },
    });
  }

  /** Resolves with what the attempt on record has made. `undefined` is proof that it has made nothing. */
  async settle(backend: Backend, sought: Sought, attempts: AttemptStore): Promise<Ensured<T> | undefined> {
    const store = this.#provisionable.kind.store(backend);
    const [item, ...twins] = await findExisting(backend, store, attempts, this.#search(sought));
    return item && { items: [item, ...twins], isJustMade: false };
  }

  /** Has any item of this owner removed that the cluster does not come to record. Call it before the commit. */
  watchForTwins({ backend, endpoint, isCopy, sourceId, isBackup, isUnwanted }: Sought): Promise<void> {
    const kept = isUnwanted ? [] : undefined;
    const entry = { claim: this.#object.key, backend, endpoint, isCopy, sourceId, isBackup, kept };
    return this.#context.shared(LateCreates).watch(this.#owner.uid, entry);
  }

  #search(sought: Sought): Search {
    const { isCopy = false, sourceId, isBackup } = sought;
    const { isRecorded } = this.#provisionable;
    const watchForLateCreate = (): Promise<void> => this.watchForTwins(sought);
    return { ...this.call, owner: this.#owner, isCopy, sourceId, isBackup, isRecorded, watchForLateCreate };
  }
}
