// Which VMs hold each disk. One listing answers for the disks about which it agrees with the cluster. Any other may be
// reported, and so is read by itself.
import type { Backend, ListedMachine, Machine, Volume } from "../../backends/backend.ts";
import { identify, usersOf } from "../../cluster/users.ts";
import type { ClusterView } from "../../cluster/view.ts";

type Holders = readonly Machine[] | undefined;

export async function listHolders(
  view: ClusterView,
  { attacher }: Backend,
): Promise<(volume: Volume) => Promise<Holders>> {
  if (!attacher) return async () => undefined;
  // Without the listing, as when Nova is down, each disk's own read says what is wrong.
  const machines = await attacher.machines({ ...view.call, withDisks: true }).catch(() => undefined);
  const byDisk = new Map<string, ListedMachine[]>();
  for (const machine of machines ?? []) {
    for (const id of machine.volumeIds) byDisk.set(id, [...(byDisk.get(id) ?? []), machine]);
  }
  return async (volume) => {
    const listed = [...new Set([volume.id, ...(volume.aliases ?? [])].flatMap((id) => byDisk.get(id) ?? []))];
    const { pvs, attachments } = usersOf(view, identify(volume));
    const wanted = new Set(attachments.map(({ record }) => record?.machineId));
    const isAsWanted = listed.length === wanted.size && listed.every(({ id }) => wanted.has(id));
    const isExplained = machines && pvs.length > 0 && isAsWanted && (listed.length > 0 || !volume.seemsHeld);
    return isExplained ? listed : attacher.holders(volume.id, view.call);
  };
}
