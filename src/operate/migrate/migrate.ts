import type { V1PersistentVolume } from "@kubernetes/client-node";
import { mapLimited, UNINTERRUPTED } from "../../base/async.ts";
import { invalid } from "../../base/failure.ts";
import { hasStatus } from "../../kube/errors.ts";
import { keyOf } from "../../kube/objects.ts";
import { SERVER_VERSION, PVS } from "../../kube/resources.ts";
import { journalName, type Journal } from "../../records/journal.ts";
import { readMigratingPV, type MigratingPV, type Side } from "../../records/migration.ts";
import { failed, isFailure, note, ok, outcomeOf, problem, type Entry, type Verdict } from "../../cluster/findings.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { checkSnapshotClasses } from "../snapshots.ts";
import { judgeServed, planSnapshots, snapshotsLeftBy } from "./as-it-is.ts";
import { claimText, draftJournal, needOf, needsReplacing, type Need } from "./assess.ts";
import { planClasses } from "./classes.ts";
import { listJournals } from "../../cluster/journals.ts";
import { requireMovable, Workloads } from "../../cluster/replace-pv-checks.ts";
import { Swap } from "../../cluster/replace-pv.ts";
import { planTakeover } from "./takeover.ts";

const PARALLEL_VOLUMES = 4;

const HEADINGS: Record<Need["code"] | "interrupted" | "will-not-work", string> = {
  "will-not-work": "PVs that Stowage could not serve",
  interrupted: "PVs whose migration was cut off",
  "will-not-mount": "PVs that will not mount on this Kubernetes",
  replace: "PVs that need replacing",
  works: "PVs that work as they are",
  migrated: "PVs that have been migrated",
  "other-deployment": "PVs of another deployment",
};

/** An old or migrated PV. While it is being swapped, only its journal may be left. */
interface Case {
  name: string;
  claim?: string;
  volume?: MigratingPV;
  need?: Need;
  journal?: Journal;
}

/**
 * `chosen` holds PV names and claim keys; none means all. `others` are the back ends whose drivers other deployments
 * are to replace.
 */
export async function planMigration(
  view: ClusterView,
  chosen: readonly string[],
  others: readonly string[] = [],
): Promise<Entry[]> {
  const isOthers = ({ volume }: Case): boolean => others.includes(volume?.legacy?.backend ?? "");
  const cases = (await findCases(view, chosen)).filter((one) => !isOthers(one));
  const users = new Workloads(view);
  const entries = await forEachCase(view, "Checking", cases, async (one) => {
    const need = one.need && !isInterrupted(one) ? one.need.code : "interrupted";
    const verdict = await planOne(view, users, one);
    const code = need === "works" && verdict.status === "problem" ? "will-not-work" : need;
    return entryFor(one, HEADINGS[code], code, verdict);
  });
  const order = Object.values(HEADINGS);
  const used = new Set(
    cases.flatMap(({ volume, need }) => (need?.code === "other-deployment" ? [] : volume?.className)),
  );
  const none = {
    group: "PVs",
    subject: "none",
    code: "none",
    ...ok("no PV comes from a legacy provisioner or driver"),
  };
  return [
    ...(entries.length > 0 ? entries.sort((a, b) => order.indexOf(a.group) - order.indexOf(b.group)) : [none]),
    ...planClasses(view, used, (type) => chosen.length === 0 && !others.includes(type.name)),
    ...(chosen.length === 0 ? await planTheRest(view) : []),
  ];
}

async function planTheRest(view: ClusterView): Promise<Entry[]> {
  return [...(await checkSnapshotClasses(view)), ...(await planSnapshots(view)), ...(await planTakeover(view))];
}

async function planOne(view: ClusterView, users: Workloads, one: Case): Promise<Verdict> {
  const { volume, need, name } = one;
  if (!volume || !need || isInterrupted(one)) {
    const stopped = `a ${one.journal?.goal === "old" ? "rollback" : "migration"} was begun and not finished`;
    return problem(stopped, `Finish with stowage migrate --apply ${name}, or go back with --rollback ${name}`);
  }
  if (need.code === "works") return (await judgeServed(view, volume)) ?? ok(need.why);
  if (!needsReplacing(need)) return (need.code === "other-deployment" ? note : ok)(need.why);
  const rehearse = async (): Promise<void> => {
    requireMovable(volume, false);
    await draftJournal(view, volume);
    await users.requireNone(volume);
  };
  const obstacle = await outcomeOf(rehearse());
  if (!obstacle) return problem(need.why, `stowage migrate --apply ${name}`);
  const finding = hasStatus(obstacle, 403) ? "Whether it is ready could not be checked" : "It cannot be replaced yet";
  return problem(`${need.why}. ${finding}: ${obstacle.message}`, asCallers(obstacle).fix);
}

/** Brings each chosen PV to one side. One that is refused does not stop the others. */
export async function migrate(
  view: ClusterView,
  chosen: readonly string[],
  goal: Side,
  timeoutMs: number,
): Promise<Entry[]> {
  const cases = await findCases(view, chosen);
  const [group, code] = goal === "new" ? ["Migration", "migrated"] : ["Rollback", "rolled-back"];
  const isDue = (one: Case): boolean =>
    isInterrupted(one) ||
    (goal === "old" ? one.need?.code === "migrated" : one.need !== undefined && needsReplacing(one.need));
  const wanted = chosen.length > 0 ? cases : cases.filter(isDue);
  const entries = await forEachCase(view, "Swapping", wanted, async (one) => {
    if (!isDue(one)) return entryFor(one, group, "unchanged", ok(`nothing to do: ${one.need?.why}`));
    const done = await outcomeOf(
      journalFor(view, one, goal).then((journal) => new Swap(view, journal, goal).run(timeoutMs)),
    );
    if (isFailure(done)) return entryFor(one, group, "refused", failed(asCallers(done)));
    const saved = `ConfigMap ${view.namespace}/${journalName(view.names, one.name)}`;
    const what = goal === "new" ? `Stowage serves it; the old PV is saved in ${saved}` : "the old PV is back";
    return entryFor(one, group, code, ok(`${done.phase} with policy ${done.policy}: ${what}`));
  });
  const snapshots = goal === "new" ? wanted.flatMap(({ volume }) => snapshotsLeftBy(view, volume?.volumeId ?? "")) : [];
  if (entries.length > 0) return [...entries, ...snapshots];
  return [{ group, subject: "none", code: "none", ...ok("there is nothing to do") }];
}

async function journalFor(view: ClusterView, { name, volume, journal }: Case, goal: Side): Promise<Journal> {
  if (goal === "new" && volume?.side === "old" && !volume.deleting) {
    const draft = await draftJournal(view, volume);
    return { ...draft, claim: await claimText(view, volume), resourceVersion: journal?.resourceVersion };
  }
  if (journal) return journal;
  if (volume) requireMovable(volume, false);
  const saved = `ConfigMap ${view.namespace}/${journalName(view.names, name)}`;
  throw invalid(`the old PV was saved in ${saved}, which is gone`, "Restore that ConfigMap from a backup.");
}

function isInterrupted({ journal, volume }: Case): boolean {
  return journal !== undefined && (!journal.finished || volume?.suspendedPolicy !== undefined);
}

async function findCases(view: ClusterView, chosen: readonly string[]): Promise<Case[]> {
  const { client } = view;
  view.require(view.pvs, view.classes, view.allowlists, view.leases, view.attachments, view.nodes);
  const version = await client.get<{ minor: string }>({ resource: SERVER_VERSION });
  // Hosted clusters say "27+".
  const minor = Number.parseInt(version?.minor ?? "");
  const journals = await listJournals(view);
  const cases = new Map<string, Case>();
  for (const [name, journal] of journals) {
    const { namespace, name: claim } = journal.old.spec.claimRef ?? {};
    if (!journal.finished) cases.set(name, { name, journal, claim: claim && keyOf({ namespace, name: claim }) });
  }
  await client.list<V1PersistentVolume>({ resource: PVS }, {}, UNINTERRUPTED, (raw) => {
    const volume = readMigratingPV(raw, view);
    const { name, origin, claim } = volume;
    if (!origin) return;
    cases.set(name, {
      name,
      volume,
      claim: claim && keyOf(claim),
      need: needOf(view, volume, minor),
      journal: journals.get(name),
    });
  });
  const all = [...cases.values()];
  const isNamed = ({ name, claim }: Case, typed: string): boolean => typed === name || typed === claim;
  const stranger = chosen.find((typed) => !all.some((one) => isNamed(one, typed)));
  if (stranger)
    throw invalid(`${stranger} is neither an old PV nor the claim of one`, 'Run "stowage migrate" to list them.');
  return chosen.length > 0 ? all.filter((one) => chosen.some((typed) => isNamed(one, typed))) : all;
}

function forEachCase(
  view: ClusterView,
  doing: string,
  cases: readonly Case[],
  work: (one: Case) => Promise<Entry>,
): Promise<Entry[]> {
  let started = 0;
  return mapLimited(cases, PARALLEL_VOLUMES, (one) => {
    view.caller.progress(`${doing} PV ${++started} of ${cases.length}: ${one.name}`);
    return work(one);
  });
}

function entryFor({ name, claim, volume, journal }: Case, group: string, code: string, verdict: Verdict): Entry {
  const facts = { pv: name, claim, origin: volume?.origin, volumeId: volume?.volumeId ?? journal?.volumeId };
  return { group, subject: claim ? `${name} (${claim})` : name, code, ...verdict, facts };
}
