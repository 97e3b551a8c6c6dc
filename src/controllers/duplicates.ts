import type { Backend, Volume } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import { removeVolume } from "../lifecycle/remove.ts";
import { deleteChapSecret } from "./chap-secrets.ts";
import type { Context } from "./controller.ts";

/** Destroys a second volume of a claim, once a freshly read PV shows that another has won. */
export async function removeIfDuplicate(
  context: Context,
  pvName: string,
  backend: Backend,
  volume: Volume,
): Promise<void> {
  const { cluster, report, fenced, shift } = context;
  const isDuplicate = async (): Promise<boolean> => {
    const winner = await cluster.volumes.fetch({ name: pvName }, fenced);
    if (!winner) return false;
    await cluster.volumes.caughtUpWith(winner, shift.signal);
    return cluster.volumesUsing(volume).length === 0;
  };
  await report.step("delete", `remove duplicate volume ${volume.id}`, async () => {
    if (!(await isDuplicate())) return;
    await deleteChapSecret(context, volume.id);
    const prove = async (): Promise<void> => {
      if (await isDuplicate()) return shift.assertHeld();
      throw new Failure("InUse", "a PV has come to refer to it", { fix: "None is needed; it is kept." });
    };
    await removeVolume(backend, volume, { signal: shift.signal, prove });
  });
}
