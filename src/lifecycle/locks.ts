// One change at a time per volume, and per machine. A volume's lock is always taken before a machine's.
import type { Call } from "../backends/backend.ts";
import { explained } from "../backends/shared/progress.ts";
import { deferred } from "../base/async.ts";
import { KeyedMutex } from "../base/keyed-mutex.ts";

// Ids are unique across back ends, and two addresses can lead to one server, so the whole process shares these.
const volumes = new KeyedMutex();
const sources = new KeyedMutex();
const machines = new KeyedMutex();

/** What the lifecycle's steps are told by their caller. */
export interface LifecycleCall extends Call {
  /** Ends the waits that are safe to drop, before anything is sent. Defaults to `signal`. */
  interrupt?: AbortSignal;
  /** Called straight before each change is sent, and throws to veto it, as when this process no longer leads. */
  guard?(): void;
}

export function withVolumeLock<T>(id: string, call: LifecycleCall, work: () => Promise<T>): Promise<T> {
  return withLock(volumes, id, `Waiting for another change to volume ${id} to end.`, call, work);
}

/** Copies of one source line up here first, so that at most one of them is ever ahead of an attach or a detach. */
export function withCopyLock<T>(id: string, call: LifecycleCall, work: () => Promise<T>): Promise<T> {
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
