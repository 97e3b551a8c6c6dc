// One change at a time per snapshot, volume and machine. Locks are always taken in that order.
import type { Backend, Call, SourceRef } from "../backends/backend.ts";
import { explained } from "../backends/shared/progress.ts";
import { deferred } from "../base/async.ts";
import { KeyedMutex } from "../base/keyed-mutex.ts";

// Ids are unique across back ends, and two addresses can lead to one server, so the whole process shares these.
const items = new KeyedMutex();
const sources = new KeyedMutex();
const machines = new KeyedMutex();

/** What the lifecycle's steps are told by their caller. */
export interface LifecycleCall extends Call {
  /** Ends the waits that are safe to drop, before anything is sent. Defaults to `signal`. */
  interrupt?: AbortSignal;
  /** Called straight before each change is sent, and throws to veto it, as when this process no longer leads. */
  guard?(): void;
}

/**
 * PVs can refer to one volume under several names, so this takes the lock of each. It does so in a fixed order, which
 * keeps two callers from deadlocking. `aliases` spares the back end's look-up, if the caller has made it already.
 */
export async function withVolumeLock<T>(
  { attacher }: Pick<Backend, "attacher">,
  { id, aliases }: { id: string; aliases?: readonly string[] },
  call: LifecycleCall,
  work: () => Promise<T>,
): Promise<T> {
  const { signal, interrupt = signal } = call;
  const names = new Set([id, ...(aliases ?? (await attacher?.aliasesOf?.(id, { signal: interrupt })) ?? [])]);
  const waiting = `Waiting for another change to volume ${id} to end.`;
  return [...names].toSorted().reduceRight((inner, name) => () => withLock(items, name, waiting, call, inner), work)();
}

/** The lock of a volume or of a snapshot. A snapshot has only one name. */
export function withItemLock<T>(
  backend: Backend,
  { kind, id }: SourceRef,
  call: LifecycleCall,
  work: () => Promise<T>,
): Promise<T> {
  if (kind === "volume") return withVolumeLock(backend, { id }, call, work);
  return withLock(items, id, `Waiting for another change to snapshot ${id} to end.`, call, work);
}

/** Copies of one source line up here first, so that at most one of them is ever ahead of an attach or a detach. */
export function withCopyLock<T>({ id }: SourceRef, call: LifecycleCall, work: () => Promise<T>): Promise<T> {
  return withLock(sources, id, `Waiting for an earlier snapshot or copy of ${id}.`, call, work);
}

export function withMachineLock<T>(id: string, call: LifecycleCall, work: () => Promise<T>): Promise<T> {
  return withLock(machines, id, `Waiting for VM ${id}, which takes one disk change at a time.`, call, work);
}

async function withLock<T>(
  mutex: KeyedMutex,
  key: string,
  waiting: string,
  call: LifecycleCall,
  work: () => Promise<T>,
): Promise<T> {
  const locked = deferred();
  const result = mutex.run(key, call.interrupt ?? call.signal, () => {
    locked.resolve();
    return work();
  });
  await explained(call, waiting, Promise.race([locked.promise, result]));
  return result;
}
