import type { Backend, Volume } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { removeVolume } from "../../lifecycle/remove.ts";
import { deleteChapSecret } from "../volume/chap-secrets.ts";
import type { Context } from "../controller.ts";

/** Destroys a second volume of a claim, once a freshly read PV shows that another has won. */
export async function removeIfDuplicate(
  context: Context,
  pvName: string,
  backend: Backend,
  volume: Volume,
): Promise<void> {
  const { cluster, report, leaderGuard, leader } = context;
  const isDuplicate = async (): Promise<boolean> => {
    const winner = await cluster.pvs.fetch({ name: pvName }, leaderGuard);
    if (!winner) return false;
    await cluster.pvs.caughtUpWith(winner, leader.signal);
    return cluster.volumesUsing(volume).length === 0;
  };
  await report.step("delete", `remove duplicate volume ${volume.id}`, async () => {
    if (!(await isDuplicate())) return;
    await deleteChapSecret(context, volume.id);
    const prove = async (): Promise<void> => {
      if (await isDuplicate()) return leader.assertHeld();
      throw new Failure("InUse", "a PV has come to refer to it", { fix: "None is needed; it is kept." });
    };
    await removeVolume(backend, volume, { signal: leader.signal, prove });
  });
}
