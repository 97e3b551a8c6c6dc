import type { Volume } from "../../backends/backend.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { failed, isFailure, ok, outcomeOf, type Entry } from "../../cluster/findings.ts";
import { isOthers } from "../../cluster/standings.ts";
import { usersOf } from "../../cluster/users.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { SECRETS } from "../../kube/resources.ts";
import { removeVolume } from "../../lifecycle/remove.ts";
import { listChapSecrets } from "./chap-secrets.ts";
import { lookFor, notSeen, requireWholeView, type Inventory } from "./inventory.ts";
import { isRemovable, readStandings } from "./ownership.ts";
import { judgeVolume } from "./wording.ts";

/** Destroys these volumes, and their CHAP Secrets, if they carry our tag and nothing refers to them. */
export async function removeVolumes(view: ClusterView, ids: readonly string[]): Promise<Entry[]> {
  requireWholeView(view);
  const entries: Entry[] = [];
  for (const id of ids) {
    const outcome = await outcomeOf(remove(view, id));
    const result = isFailure(outcome)
      ? { code: "refused", ...failed(asCallers(outcome)) }
      : { code: "removed", ...ok(outcome) };
    entries.push({ group: "Removal", subject: id, ...result, facts: { volumeId: id } });
  }
  return entries;
}

async function remove(view: ClusterView, id: string): Promise<string> {
  const inventory = await lookFor(view, id);
  const found = inventory.volumes.get(id);
  if (!found) return removeLoneSecret(view, id, inventory);
  const { backend, volume } = found;
  const prove = (shown: Volume | undefined): Promise<void> => requireUnwanted(view, shown ?? volume);
  view.caller.progress(`Removing volume ${id}`);
  await prove(volume);
  await removeVolume(backend, volume, { ...view.call, prove });
  const secret = (await listChapSecrets(view)).get(id);
  if (secret) await deleteSecret(view, secret);
  return `destroyed ${volume.name}${secret ? ", and deleted its CHAP Secret" : ""}`;
}

async function requireUnwanted(view: ClusterView, volume: Volume): Promise<void> {
  const ownership = (await readStandings(view)).ownershipOf(volume);
  if (isRemovable(ownership)) return;
  throw new Failure(
    isOthers(ownership) ? "NotOwned" : "InUse",
    `it is kept: ${judgeVolume(volume, ownership).detail}`,
    {
      fix: isOthers(ownership)
        ? "Stowage removes only volumes with its own tag. If you are sure, use the back end's own tools."
        : "Delete the claim, or the PV with policy Delete, and the controller removes the volume.",
    },
  );
}

async function removeLoneSecret(view: ClusterView, id: string, inventory: Inventory): Promise<string> {
  const secret = (await listChapSecrets(view)).get(id);
  if (!secret || inventory.silent.length > 0) throw notSeen(id, inventory);
  await view.pvs.load(UNINTERRUPTED);
  const [volume] = usersOf(view, { references: [id] }).pvs;
  if (volume)
    throw new Failure("InUse", `PV ${volume.name} refers to it`, { fix: "Delete the claim or the PV first." });
  await deleteSecret(view, secret);
  return `deleted Secret ${secret}, whose volume was already gone`;
}

function deleteSecret({ client, namespace }: ClusterView, name: string): Promise<void> {
  return client.delete({ resource: SECRETS, namespace, name });
}
