// The PVs that have to be replaced, because their driver or their node affinity is Stowage's.
import type { V1PersistentVolume } from "@kubernetes/client-node";
import type { Failure } from "../../base/failure.ts";
import { isFailure, note, ok, outcomeOf, problem, type Entry, type Verdict } from "../../cluster/findings.ts";
import { listJournals } from "../../cluster/journals.ts";
import type { Workloads } from "../../cluster/replace-pv-checks.ts";
import { requireMovable } from "../../cluster/replace-pv-checks.ts";
import { Swap } from "../../cluster/replace-pv.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { asCallers } from "../../cluster/view.ts";
import { keyOf } from "../../kube/objects.ts";
import { PVS } from "../../kube/resources.ts";
import type { Journal } from "../../records/journal.ts";
import { KEYS } from "../../records/keys.ts";
import { readMigratingPV, type Manifest, type MigratingPV, type Side } from "../../records/migration.ts";
import { deadLabels, hasOtherDriver, replacementFor, successorOfPV, type Terms } from "./successor.ts";

const GROUP = "PVs that are replaced";

export interface Replacement {
  name: string;
  why: string;
  /** The PV as it is, unless a run was cut off while there was none. */
  volume?: MigratingPV;
  journal: Journal;
}

function whyReplaced(view: ClusterView, pv: MigratingPV, terms: Terms): string | undefined {
  const successor = successorOfPV(view, pv, terms);
  if (!successor) return undefined;
  if (hasOtherDriver(pv.manifest, successor)) return `it names Stowage's driver, and not ${successor.driver}`;
  const [label] = deadLabels(pv.manifest, terms);
  return label && `its pods need the label ${label}, which new nodes will not get`;
}

export async function plannedReplacements(
  view: ClusterView,
  volumes: readonly MigratingPV[],
  terms: Terms,
): Promise<Replacement[]> {
  const journals = await listJournals(view);
  const planned = new Map<string, Replacement>();
  for (const volume of volumes) {
    const { name, manifest, volumeId = "" } = volume;
    const [why, successor] = [whyReplaced(view, volume, terms), successorOfPV(view, volume, terms)];
    if (!why || !successor) continue;
    const forms = { old: replacementFor(manifest, successor, terms), new: manifest };
    const journal = {
      ...forms,
      volumeId,
      goal: "old",
      finished: true,
      resourceVersion: journals.get(name)?.resourceVersion,
    } as const;
    planned.set(name, { name, why, volume, journal });
  }
  const byName = new Map(volumes.map((volume) => [volume.name, volume]));
  for (const [name, journal] of journals) {
    const volume = byName.get(name) ?? (await readVolume(view, name));
    const wasCutOff = journal.goal === "old" && (!journal.finished || volume?.suspendedPolicy !== undefined);
    if (wasCutOff) planned.set(name, { name, why: "its replacement was begun and not finished", journal });
  }
  return [...planned.values()];
}

async function readVolume(view: ClusterView, name: string): Promise<MigratingPV | undefined> {
  const raw = await view.client.get<V1PersistentVolume>({ resource: PVS, name });
  return raw && readMigratingPV(raw, view);
}

export async function rehearse(users: Workloads, { name, why, volume }: Replacement): Promise<Entry> {
  const check = async (): Promise<void> => {
    if (!volume) return;
    requireMovable(volume, false);
    await users.requireNone(volume);
  };
  const obstacle = await outcomeOf(check());
  return entryFor(name, obstacle ? refused(why, obstacle) : { code: "replace", ...note(why) });
}

export async function replace(
  view: ClusterView,
  { name, why, journal }: Replacement,
  timeoutMs: number,
): Promise<Entry> {
  // The two forms differ in their driver, or in the labels that they ask for.
  const formOf = ({ spec }: Manifest): string =>
    JSON.stringify([
      spec.csi?.driver,
      spec.nodeAffinity?.required?.nodeSelectorTerms.map(({ matchExpressions = [] }) =>
        matchExpressions.map(({ key }) => key),
      ),
    ]);
  const sideOf = ({ manifest }: MigratingPV): Side => (formOf(manifest) === formOf(journal.old) ? "old" : "new");
  const swap = async (): Promise<MigratingPV> => {
    const volume = await new Swap(view, journal, "old", sideOf).run(timeoutMs);
    const claim = volume.claim && view.claims.get(keyOf(volume.claim));
    if (claim) await view.claims.edit(claim, { unconditional: true, annotations: { [KEYS.reboundTo]: null } }, {});
    return volume;
  };
  const done = await outcomeOf(swap());
  return entryFor(
    name,
    isFailure(done) ? refused(why, done) : { code: "replaced", ...ok(`${done.phase} with policy ${done.policy}`) },
  );
}

function refused(why: string, obstacle: Failure): Verdict & { code: string } {
  return {
    code: "refused",
    ...problem(`${why}. It cannot be replaced yet: ${obstacle.message}`, asCallers(obstacle).fix),
  };
}

function entryFor(name: string, verdict: Verdict & { code: string }): Entry {
  return { group: GROUP, subject: name, ...verdict, facts: { pv: name } };
}
