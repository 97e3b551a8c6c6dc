import { modifierOf } from "../backends/backend-type.ts";
import type { Attribute, Backend, Modification, VolumeRef } from "../backends/backend.ts";
import { asFailure } from "../base/failure.ts";
import { attemptChange, attemptInDoubt, Outcomes, type AttemptStore, type ChangeCall } from "./attempt.ts";
import { withVolumeLock } from "./locks.ts";
import { whenAdmitted } from "./queue.ts";

/**
 * Gives a volume an attribute, and resolves once a fresh read shows it. An earlier attempt is waited out first, because
 * its request could otherwise arrive late and undo this one. After a failure, the attempts' outcome is `known` only if
 * the volume is as it was before them.
 */
export async function modify(
  backend: Backend,
  volume: VolumeRef,
  wanted: Attribute,
  attempts: AttemptStore,
  call: ChangeCall,
): Promise<void> {
  const modifier = modifierOf(backend);
  const { signal, interrupt = signal, progress, warn } = call;
  const earlier = await attemptInDoubt(backend, attempts, call);
  if (earlier) {
    await modifier.awaitEarlier(volume, earlier, { signal: interrupt, progress, warn });
    attempts.learn("unknown-delivered");
  }
  const whatIsLeft = async (): Promise<Modification | undefined> => {
    const left = await modifier.plan(volume, wanted, { signal, progress, warn }).catch((error: unknown) => {
      if (asFailure(error).code === "InvalidInput") attempts.learn("known");
      throw error;
    });
    if (left) attempts.learn("known");
    return left;
  };
  await whenAdmitted(backend, "create", call, (ended) =>
    withVolumeLock(backend, { id: volume.id }, call, async () => {
      const planned = await whatIsLeft();
      if (!planned) return;
      await attemptChange(backend, attempts, { ...call, ended }, planned.send);
      const undone = await whatIsLeft();
      if (undone) throw undone.ifIgnored;
    }),
  );
}

/**
 * For a volume that no PV records yet. A copy may have its source's attribute, whatever its create asked for. The
 * attempt needs no record, since every request until the claim is bound asks for the same value.
 */
export function modifyNew(backend: Backend, volume: VolumeRef, wanted: Attribute, call: ChangeCall): Promise<void> {
  const attempts = new Outcomes().store(volume.id, undefined, async () => {});
  return modify(backend, volume, wanted, attempts, call);
}
