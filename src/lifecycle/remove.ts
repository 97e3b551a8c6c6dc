import type { Backend, Call, VolumeRef } from "../backends/backend.ts";
import { backendTime } from "./attempt.ts";

/** A proof older than this is taken again, since its subject may have changed while the delete was queued. */
const PROOF_LIFETIME_MS = 500;

export interface Removal extends Call {
  /** Ends the waits that come before the delete is sent. Defaults to `signal`. */
  interrupt?: AbortSignal;
  /** Deletes that have failed before share a narrow lane, so that a pile of them holds up nothing else. */
  failedBefore?: boolean;
  /** Shows that the volume may be destroyed, or throws. */
  prove(): Promise<void>;
  /** A last look, with no waiting, at whether the proof still stands. */
  stillProven?(): boolean;
}

/** Resolves when the volume is proven gone. */
export async function removeVolume(backend: Backend, volume: VolumeRef, removal: Removal): Promise<void> {
  const { signal, progress, interrupt = signal } = removal;
  await backendTime(backend, { signal: interrupt, progress });
  const permit = backend.limiter.join(removal.failedBefore ? "retry" : "delete");
  const confirm = async (): Promise<void> => {
    const provenAt = performance.now();
    await removal.prove();
    await permit.take(interrupt);
    if (performance.now() - provenAt > PROOF_LIFETIME_MS || removal.stillProven?.() === false) await removal.prove();
  };
  try {
    await permit.near(interrupt);
    await backend.remove(volume, { signal, progress, confirm, ended: permit.release });
  } finally {
    permit.release();
  }
}
