// Leaves every object as the replaced CSI driver expects it. Each step follows from what the cluster shows, so a run
// that was cut off is finished by the next.
import type { V1PersistentVolume } from "@kubernetes/client-node";
import { mapLimited } from "../../base/async.ts";
import { isFailure, note, ok, outcomeOf, problem, type Entry, type Verdict } from "../../cluster/findings.ts";
import { Workloads } from "../../cluster/replace-pv-checks.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { asCallers, listAll } from "../../cluster/view.ts";
import { hasStatus, tolerate } from "../../kube/errors.ts";
import { PVS } from "../../kube/resources.ts";
import { readMigratingPV } from "../../records/migration.ts";
import { isManaged } from "../../records/pv.ts";
import { requireWholeView } from "../audit/inventory.ts";
import { isLeaderRunning } from "../leadership.ts";
import { numbered, type Step } from "../migrate/steps.ts";
import { plannedChanges, type Change } from "./changes.ts";
import { plannedReplacements, rehearse, replace } from "./replacements.ts";
import type { Terms } from "./successor.ts";
import { unfinishedWork } from "./unfinished.ts";
import { unserved } from "./unserved.ts";

const PARALLEL_EDITS = 8;

export interface HandBack extends Terms {
  apply: boolean;
  timeoutMs: number;
}

export async function handBack(view: ClusterView, request: HandBack): Promise<Entry[]> {
  requireWholeView(view);
  view.require(view.leases, view.contents, view.snapshots);
  const isRunning = await isLeaderRunning(view);
  const raw = await listAll<V1PersistentVolume>(view.client, { resource: PVS });
  const volumes = raw.map((pv) => readMigratingPV(pv, view)).filter(isManaged);
  const unfinished = unfinishedWork(view, request);
  const findings = [...unserved(view, volumes, request), ...unfinished];
  const [stages, replacements] = await Promise.all([
    plannedChanges(view, volumes, request),
    plannedReplacements(view, volumes, request),
  ]);

  if (!request.apply) {
    const users = new Workloads(view);
    const rehearsed = await mapLimited(replacements, PARALLEL_EDITS, (one) => rehearse(users, one));
    const changes = stages
      .flat()
      .map((change) => entryFor(change, "change", note(`it ${change.effects.join(", and ")}`)));
    return [...findings, ...rehearsed, ...changes, ...steps(view, request, { isRunning, isApplied: false })];
  }
  if (isRunning) {
    const verdict = problem(
      "Stowage's controller is running, and would undo the changes",
      `Stop it: ${stopCommand(view)}`,
    );
    return [{ group: "Controller", subject: "leader", code: "leader", ...verdict }, ...findings];
  }
  if (unfinished.length > 0) return findings;

  const done: Entry[] = [];
  for (const changes of stages) {
    done.push(...(await mapLimited(changes, PARALLEL_EDITS, (change) => make(view, change))));
    if (done.some(({ status }) => status === "problem")) return [...findings, ...done];
  }
  const replaced = await mapLimited(replacements, PARALLEL_EDITS, (one) => replace(view, one, request.timeoutMs));
  return [...findings, ...replaced, ...done, ...steps(view, request, { isRunning, isApplied: true })];
}

async function make(view: ClusterView, change: Change): Promise<Entry> {
  view.caller.progress(`Changing ${change.subject}`);
  const outcome = await outcomeOf(change.make().catch(tolerate(404)));
  if (!isFailure(outcome)) return entryFor(change, "changed", ok(`it ${change.effects.join(", and ")}`));
  const fix = hasStatus(outcome, 409) ? "It has changed meanwhile. Run this again." : asCallers(outcome).fix;
  return entryFor(change, "refused", problem(outcome.message, fix));
}

function entryFor({ subject }: Change, code: string, verdict: Verdict): Entry {
  return { group: "Changes", subject, code, ...verdict };
}

function stopCommand({ namespace }: ClusterView): string {
  return `kubectl -n ${namespace} scale deployment stowage --replicas=0`;
}

function steps(
  view: ClusterView,
  { uninstall, dropLabels }: Terms,
  { isRunning, isApplied }: { isRunning: boolean; isApplied: boolean },
): Entry[] {
  const { namespace, names } = view;
  const flags = [...(uninstall ? ["--uninstall"] : []), ...dropLabels.map((key) => `--drop-label ${key}`)];
  const apply = [`stowage hand-back -n ${namespace} --provisioner ${names.provisioner}`, ...flags, "--apply"].join(" ");
  const then = uninstall ? "" : ", and then install the driver again. Running pods keep their volumes";
  const all: (Step | false)[] = [
    isRunning && ["Stop Stowage's controller", stopCommand(view)],
    !isApplied && ["Make the changes", apply],
    [`Remove Stowage${then}`, `helm -n ${namespace} uninstall stowage`],
  ];
  return numbered(all.filter((step) => step !== false));
}
