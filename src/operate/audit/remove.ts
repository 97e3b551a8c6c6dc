import type { Volume } from "../../backends/backend.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { SECRETS } from "../../kube/resources.ts";
import { removeVolume } from "../../lifecycle/remove.ts";
import { failed, isFailure, ok, outcomeOf, type Entry } from "../report.ts";
import { asCallers, type Survey } from "../survey.ts";
import { listChapSecrets } from "./chap-secrets.ts";
import { lookFor, notSeen, requireWholeView, type Inventory } from "./inventory.ts";
import { isRemovable, References } from "./standing.ts";
import { judgeVolume } from "./wording.ts";

/** Destroys these volumes, and their CHAP Secrets, if they carry our tag and nothing refers to them. */
export async function removeVolumes(survey: Survey, ids: readonly string[]): Promise<Entry[]> {
  requireWholeView(survey);
  const entries: Entry[] = [];
  for (const id of ids) {
    const outcome = await outcomeOf(remove(survey, id));
    const result = isFailure(outcome)
      ? { code: "refused", ...failed(asCallers(outcome)) }
      : { code: "removed", ...ok(outcome) };
    entries.push({ group: "Removal", subject: id, ...result, facts: { volumeId: id } });
  }
  return entries;
}

async function remove(survey: Survey, id: string): Promise<string> {
  const inventory = await lookFor(survey, id);
  const sighting = inventory.sightings.get(id);
  if (!sighting) return removeLoneSecret(survey, id, inventory);
  const { backend, volume } = sighting;
  const prove = (): Promise<void> => requireUnwanted(survey, volume);
  survey.caller.progress(`Removing volume ${id}`);
  await prove();
  await removeVolume(backend, volume, { ...survey.call, prove });
  const secret = (await listChapSecrets(survey)).get(id);
  if (secret) await deleteSecret(survey, secret);
  return `destroyed ${volume.name}${secret ? ", and deleted its CHAP Secret" : ""}`;
}

async function requireUnwanted(survey: Survey, volume: Volume): Promise<void> {
  const standing = (await References.read(survey)).standingOf(volume);
  if (isRemovable(standing)) return;
  const isOthers = standing.is === "unknown" || standing.is === "other-deployment";
  throw new Failure(isOthers ? "NotOwned" : "InUse", `it is kept: ${judgeVolume(volume, standing).detail}`, {
    fix: isOthers
      ? "Stowage removes only volumes with its own tag. If you are sure, use the back end's own tools."
      : "Delete the claim, or the PV with policy Delete, and the controller removes the volume.",
  });
}

async function removeLoneSecret(survey: Survey, id: string, inventory: Inventory): Promise<string> {
  const secret = (await listChapSecrets(survey)).get(id);
  if (!secret || inventory.silent.length > 0) throw notSeen(id, inventory);
  await survey.volumes.load(UNINTERRUPTED);
  const [volume] = survey.volumesWithId(id);
  if (volume)
    throw new Failure("InUse", `PV ${volume.name} refers to it`, { fix: "Delete the claim or the PV first." });
  await deleteSecret(survey, secret);
  return `deleted Secret ${secret}, whose volume was already gone`;
}

function deleteSecret({ client, namespace }: Survey, name: string): Promise<void> {
  return client.delete({ resource: SECRETS, namespace, name });
}
