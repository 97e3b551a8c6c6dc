import type { Backend, Volume, VolumeRef } from "../backends/backend.ts";
import { invalid } from "../base/failure.ts";
import { attemptChange, attemptInDoubt, type AttemptStore, type ChangeCall } from "./attempt.ts";
import { withVolumeLock } from "./locks.ts";
import { whenAdmitted } from "./queue.ts";

/** Grows a volume to at least `bytes`. Some back ends take an increment, so an earlier attempt is waited out first. */
export async function expand(
  backend: Backend,
  volume: VolumeRef,
  bytes: number,
  attempts: AttemptStore,
  call: ChangeCall,
): Promise<Volume> {
  const { expander } = backend;
  if (!expander) throw invalid("this back end cannot grow volumes", "Copy the data to a larger volume.");
  const { signal, interrupt = signal, progress, warn } = call;
  const earlier = await attemptInDoubt(backend, attempts, call);
  if (earlier) await expander.awaitEarlier(volume, earlier, { signal: interrupt, progress, warn });
  return whenAdmitted(backend, "create", call, (ended) =>
    withVolumeLock(backend, { id: volume.id }, call, () =>
      attemptChange(backend, attempts, { ...call, ended }, (change) => expander.expand(volume, bytes, change)),
    ),
  );
}
