// One volume for an owner, whatever became of earlier attempts.
import type { Backend, FindCall, Owner, SourceRef, Store, Volume, VolumeRef } from "../backends/backend.ts";
import { deferred } from "../base/async.ts";
import { asFailure, Failure } from "../base/failure.ts";
import { attemptChange, attemptInDoubt, Outcomes, type AttemptStore, type ChangeCall } from "./attempt.ts";
import { expand } from "./expand.ts";
import { withCopyLock, withItemLock, type LifecycleCall } from "./locks.ts";
import { awaitReady, whenAdmitted } from "./queue.ts";

/** How long, after a create that was never answered and made nothing, its volume is still looked for. */
export const LATE_CREATE_WINDOW_MS = 10 * 60_000;

export interface Search
  extends LifecycleCall, Pick<FindCall, "isRecorded" | "isCopy" | "reads" | "sourceId" | "isBackup"> {
  owner: Owner;
  /** A create was never answered and has made nothing, but may yet arrive. Awaited before it is written off. */
  watchForLateCreate(): Promise<void>;
}

export interface Creation<Spec> extends Search, ChangeCall {
  /** The owner may have a volume although no attempt is on record. */
  mayExist: boolean;
  /** Read once the attempt is on record, which may reserve a group id. */
  spec(): Spec;
  /** The volume or snapshot that is read to make it, which takes no other change meanwhile. */
  reads?: SourceRef;
  /** Called when the owner is known to have nothing, before the create is queued. It throws to forbid the create. */
  beforeCreate?(): void;
}

export interface Ensured<T> {
  /** There are several only if a late create has made a second. */
  items: readonly [T, ...T[]];
  /** This very call made it. An item that a search has found may have been in use since it was made. */
  isJustMade: boolean;
}

/** What the owner has already. An empty list is proof that the attempt on record, if any, has made nothing. */
export async function findExisting<T extends VolumeRef>(
  backend: Backend,
  store: Pick<Store<never, T>, "find">,
  attempts: AttemptStore,
  search: Search,
): Promise<T[]> {
  const { owner, signal, interrupt = signal, progress, warn, isRecorded, isCopy, reads, sourceId, isBackup } = search;
  const earlier = await attemptInDoubt(backend, attempts, search);
  if (!earlier) await awaitReady(backend, search);
  const call = { signal: interrupt, progress, warn, earlier, isRecorded, isCopy, reads, sourceId, isBackup };
  const marked = await store.find(owner, call);
  // Skip volumes that a PV already refers to: adopting one would bind it twice.
  const found = marked.filter(({ id }) => !isRecorded(id));
  if (found.length === 0 && attempts.latest().outcome === "unknown") await search.watchForLateCreate();
  attempts.learn(found.length > 0 ? "unknown-delivered" : "known");
  return found;
}

/** The owner's volume or snapshot, which is made now if there is none. */
export async function ensure<Spec, T extends VolumeRef>(
  backend: Backend,
  store: Pick<Store<Spec, T>, "find" | "create">,
  attempts: AttemptStore,
  creation: Creation<Spec>,
): Promise<Ensured<T>> {
  const isInDoubt = (): boolean => attempts.latest().outcome !== "known";
  const find = (): Promise<T[]> => findExisting(backend, store, attempts, creation);
  const [existing, ...others] = creation.mayExist || isInDoubt() ? await find() : [];
  if (existing) return { items: [existing, ...others], isJustMade: false };
  creation.beforeCreate?.();
  try {
    return { items: [await create(backend, store, attempts, creation)], isJustMade: true };
  } catch (error) {
    if (!isInDoubt() || creation.signal.aborted) throw error;
    const failure = asFailure(error);
    creation.warn?.(failure);
    const [made, ...rest] = await find();
    if (made) return { items: [made, ...rest], isJustMade: false };
    throw failure.with({ outcome: "known" });
  }
}

async function create<Spec, T>(
  backend: Backend,
  store: Pick<Store<Spec, T>, "create">,
  attempts: AttemptStore,
  creation: Creation<Spec>,
): Promise<T> {
  const { reads, signal, interrupt = signal, progress, warn } = creation;
  const send = (ended: () => void): Promise<T> =>
    attemptChange(backend, attempts, { ...creation, ended }, (change) => store.create(creation.spec(), change));
  if (!reads) return whenAdmitted(backend, "create", creation, send);

  // A back end that goes on copying by itself also guards the source, so the locks end when the request has.
  const requestEnded = deferred();
  const holding = async (lock: typeof withCopyLock, work: () => Promise<T>): Promise<T> => {
    const { made } = await lock(reads, creation, async () => {
      const making = work();
      await Promise.race([making, requestEnded.promise]);
      return { made: making };
    });
    return made;
  };
  return holding(withCopyLock, async () => {
    await awaitReady(backend, creation);
    await backend.awaitCopyable?.(reads, { signal: interrupt, progress, warn });
    return whenAdmitted(backend, "create", creation, (ended) =>
      holding(
        (...rest) => withItemLock(backend, ...rest),
        () => send(() => (ended(), requestEnded.resolve())),
      ),
    );
  });
}

/** Gives a copy that came out at its source's size the one that was asked for. No PV records it yet. */
export async function growCopy(backend: Backend, copy: Volume, bytes: number, call: ChangeCall): Promise<Volume> {
  if (copy.bytes >= bytes) return copy;
  // Back ends that make copies take a total size, so a repeat is harmless, and only a running one is waited out.
  const attempts = new Outcomes().store(copy.id, { deadline: 0 }, async () => {});
  return expand(backend, copy, bytes, attempts, call);
}

/** The lowest group id in the range that nothing has taken. */
export function freeGid({ min, max }: { min: number; max: number }, isTaken: (gid: number) => boolean): number {
  for (let gid = min; gid <= max; gid++) if (!isTaken(gid)) return gid;
  throw new Failure("NoSpace", `every group id from ${min} to ${max} is in use`, {
    fix: "Widen gidMin and gidMax, or delete a volume that is no longer needed.",
  });
}
