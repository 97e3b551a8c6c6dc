import type { Attacher } from "../../backends/backend.ts";
import { backendRefOf, type BackendRef } from "../../cluster/endpoints.ts";
import { count, note, ok, recorded, unchecked, type Entry } from "../../cluster/findings.ts";
import { reach } from "../../cluster/probe.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { waitingClaims } from "../../controllers/metrics.ts";
import { checkLeader } from "../leadership.ts";
import { checkPermissions } from "../permissions.ts";
import { checkSnapshotClasses, checkSnapshots } from "../snapshots.ts";
import { checkWebhooks } from "../webhooks.ts";
import { checkClasses } from "./classes.ts";
import { checkIscsi } from "./iscsi.ts";
import { checkNodes } from "./nodes.ts";
import { checkPlugin } from "./plugin.ts";
import { checkPods } from "./pods.ts";
import type { Smoke } from "./smoke/run.ts";
import { smokeTest } from "./smoke/smoke.ts";
import { checkVolumes } from "./volumes.ts";

const MOST_CAUSES_SHOWN = 10;

export async function doctor(view: ClusterView, options: { serviceAccount?: string; smoke?: Smoke }): Promise<Entry[]> {
  const leader = await checkLeader(view);
  const permissions = await checkPermissions(view, leader, options.serviceAccount);
  const classes = view.unread.has(view.classes) ? [] : await checkClasses(view);
  const nodes = await checkNodes(view, await workingAttachers(view, classes));
  const entries = [
    leader,
    ...permissions,
    ...checkReading(view),
    ...classes,
    ...(await checkFormerBackends(view)),
    ...nodes,
    ...(await checkPlugin(view)),
    ...(await checkIscsi(view)),
    ...(await checkWebhooks(view)),
    ...checkClaims(view),
    ...checkVolumes(view),
    ...(await checkSnapshotClasses(view)).filter(({ status }) => status === "problem"),
    ...checkSnapshots(view),
    ...(await checkPods(view)),
  ];
  if (!options.smoke) return entries;
  const lackingVm = new Set(nodes.filter(({ status }) => status !== "ok").map(({ subject }) => subject));
  if (leader.status !== "problem") return [...entries, ...(await smokeTest(view, options.smoke, lackingVm))];
  const verdict = unchecked("no controller is at work to serve the claim", "Start the controller, and run this again.");
  return [...entries, { group: "Smoke test", subject: "create", code: "smoke-create", ...verdict }];
}

function checkReading({ unread }: ClusterView): Entry[] {
  return Array.from(unread, ([{ source }, { message, fix }]) => ({
    group: "Controller",
    subject: source.resource.plural,
    code: "unread",
    ...unchecked(message, fix),
  }));
}

function backendRefsOf(view: ClusterView, classes: ClusterView["usableClasses"]): BackendRef[] {
  return classes.flatMap(({ config }) => view.serversOf(config).map(backendRefOf));
}

/** Back ends that no class names any more, but that PVs still need in order to be attached or deleted. */
async function checkFormerBackends(view: ClusterView): Promise<Entry[]> {
  const current = new Set(backendRefsOf(view, view.usableClasses).map(({ endpoint }) => endpoint));
  const former = new Map<string, BackendRef>();
  for (const { details } of view.pvs.values()) {
    if (details?.ours && details.record && !current.has(details.record.endpoint)) {
      former.set(details.record.endpoint, details.record);
    }
  }
  const check = async (backendRef: BackendRef): Promise<Entry> => {
    const reached = await reach(view, backendRef);
    const finding = "obstacle" in reached ? reached.obstacle : { code: "back-end", ...ok("it accepts the login") };
    return { group: "Back ends that only PVs name", ...finding, subject: view.describe(backendRef) };
  };
  return Promise.all(Array.from(former.values(), check));
}

/** Only logins that have just worked are used again, since failed ones count towards a lockout. */
async function workingAttachers(view: ClusterView, classes: readonly Entry[]): Promise<Attacher[]> {
  const loggedIn = new Set(
    classes.filter(({ code, status }) => code === "login" && status === "ok").map(({ group }) => group),
  );
  const working = view.usableClasses.filter(({ name }) => loggedIn.has(`StorageClass ${name}`));
  const backends = await Promise.all(backendRefsOf(view, working).map((backendRef) => view.open(backendRef)));
  return [...new Set(backends.flatMap(({ attacher }) => attacher ?? []))];
}

/** Some faults show only on a claim: one that is too large, say, for a back end that has room. */
function checkClaims(view: ClusterView): Entry[] {
  const byCause = new Map<string, string[]>();
  for (const { key, lastFailure } of waitingClaims(view)) {
    if (lastFailure) byCause.set(lastFailure, [...(byCause.get(lastFailure) ?? []), key]);
  }
  const about = { group: "Waiting claims", code: "waiting-claim" };
  const shown = [...byCause].slice(0, MOST_CAUSES_SHOWN).map(([cause, [first = "", ...others]]) => ({
    ...about,
    subject: others.length > 0 ? `${first} and ${others.length} more` : first,
    ...recorded(cause),
  }));
  if (byCause.size === shown.length) return shown;
  const rest = note(`${count(byCause.size - shown.length, "more cause")}`, "Run stowage explain on a waiting claim.");
  return [...shown, { ...about, subject: "others", ...rest }];
}
