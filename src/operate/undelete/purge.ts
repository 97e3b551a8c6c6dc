// Ends the time for which a volume is kept. The controller then deletes it, with every check that any delete has.
import { mapLimited } from "../../base/async.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import {
  failed,
  isFailure,
  note,
  ok,
  outcomeOf,
  problem,
  recorded,
  type Entry,
  type Verdict,
} from "../../cluster/findings.ts";
import { keptOf } from "../../cluster/keeping.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { shouldDelete } from "../../controllers/volume/decide.ts";
import { endKeeping } from "../../records/kept.ts";
import { claimKeyOf, isManaged, type PV } from "../../records/pv.ts";
import { checkLeader } from "../leadership.ts";
import { poll } from "../poll.ts";

export async function purge(
  view: ClusterView,
  names: readonly string[],
  how: { apply: boolean; timeoutMs: number },
): Promise<Entry[]> {
  view.require(view.claims, view.pvs, view.classes, view.attachments, view.nodes);
  const pvs = names.map((name) => {
    const pv = view.pvs.get(name);
    if (pv) return pv;
    throw invalid(`there is no PV ${name}`, "stowage list shows the PV of each deleted claim.");
  });
  const leader = await checkLeader(view);
  return mapLimited(pvs, 8, async (pv) => {
    const outcome = await outcomeOf(purgeOne(view, pv, leader, how));
    const result = isFailure(outcome) ? { code: "refused", ...failed(asCallers(outcome)) } : outcome;
    return { group: "Purge", subject: pv.name, ...result, facts: { pv: pv.name, volumeId: pv.volumeId } };
  });
}

async function purgeOne(
  view: ClusterView,
  pv: PV,
  leader: Verdict,
  { apply, timeoutMs }: { apply: boolean; timeoutMs: number },
): Promise<Verdict & { code: string }> {
  if (!isManaged(pv) || !shouldDelete(view, pv)) {
    throw new Failure("InUse", "it is not a Released PV of this deployment with policy Delete", {
      fix: `Only the kept volume of a deleted claim can be purged. See stowage explain pv/${pv.name}`,
    });
  }
  const { bytes, claim } = pv.details;
  const what = `the ${formatQuantity(bytes)} volume of deleted claim ${claimKeyOf(pv.details)}`;
  if (!apply)
    return {
      code: "planned",
      ...note(`${what} would be destroyed`, "Add --apply to destroy it. That cannot be undone."),
    };
  await view.pvs.edit(pv, endKeeping(claim?.uid ?? "", keptOf(pv)), {});
  if (leader.status === "problem")
    return { code: "interrupted", ...leader, detail: `${what} is no longer kept, but ${leader.detail}` };

  view.caller.progress(`Waiting for Stowage to destroy ${what}`);
  const verdict = await poll({ timeoutMs }, async () => {
    const latest = await view.pvs.fetch(pv, {});
    if (latest?.uid !== pv.uid) return { code: "purged", ...ok(`${what} has been destroyed`) };
    return latest.details?.lastFailure ? { code: "interrupted", ...recorded(latest.details.lastFailure) } : undefined;
  });
  return (
    verdict ?? {
      code: "interrupted",
      ...problem(`${what} is no longer kept, and is not gone yet`, `See why: stowage explain pv/${pv.name}`),
    }
  );
}
