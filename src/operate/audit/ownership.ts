import { UNINTERRUPTED } from "../../base/async.ts";
import { Standings, type Ownership } from "../../cluster/standings.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { listJournals } from "../../cluster/journals.ts";

/** Reads the cluster afresh. Call it after the volumes were seen at the back end. */
export async function readStandings(view: ClusterView): Promise<Standings> {
  // An intent or a journal is closed only once its PV exists, so in this order one of the two is always seen.
  const [journals] = await Promise.all([listJournals(view), view.claims.load(UNINTERRUPTED)]);
  const contents = view.snapshotApi.isReadable ? [view.contents] : [];
  const caches = [view.pvs, view.attachments, view.secrets, view.nodes, ...contents];
  await Promise.all(caches.map((cache) => cache.load(UNINTERRUPTED)));
  const open = [...journals.values(), ...(await listJournals(view)).values()].filter(({ finished }) => !finished);
  return new Standings(view, new Set(open.map(({ volumeId }) => volumeId)));
}

/** Whether `--remove` destroys such a volume. It does so for more volumes than `audit` advises it for. */
export function isRemovable({ is }: Ownership): boolean {
  return is === "orphan" || is === "retained" || is === "duplicate";
}
