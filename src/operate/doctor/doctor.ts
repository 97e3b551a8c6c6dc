import type { Attacher } from "../../backends/backend.ts";
import { waitingClaims } from "../../controllers/backlog.ts";
import { siteOf, type Site } from "../../controllers/trust.ts";
import { checkLeader } from "../leadership.ts";
import { checkPermissions } from "../permissions.ts";
import { reach } from "../probe.ts";
import { count, note, ok, recorded, unchecked, type Entry } from "../report.ts";
import type { Survey } from "../survey.ts";
import { checkClasses } from "./classes.ts";
import { checkNodes } from "./nodes.ts";
import { smokeTest, type Smoke } from "./smoke.ts";

const MOST_CAUSES_SHOWN = 10;

export async function doctor(survey: Survey, options: { serviceAccount?: string; smoke?: Smoke }): Promise<Entry[]> {
  const leader = await checkLeader(survey);
  const permissions = await checkPermissions(survey, leader, options.serviceAccount);
  const classes = survey.unread.has(survey.classes) ? [] : await checkClasses(survey);
  const entries = [
    leader,
    ...permissions,
    ...checkReading(survey),
    ...classes,
    ...(await checkFormerSites(survey)),
    ...(await checkNodes(survey, await workingAttachers(survey, classes))),
    ...checkClaims(survey),
  ];
  if (!options.smoke) return entries;
  if (leader.status !== "problem") return [...entries, ...(await smokeTest(survey, options.smoke))];
  const verdict = unchecked("no controller is at work to serve the claim", "Mend that first.");
  return [...entries, { group: "Smoke test", subject: "create", code: "smoke-create", ...verdict }];
}

function checkReading({ unread }: Survey): Entry[] {
  return Array.from(unread, ([{ source }, { message, fix }]) => ({
    group: "Controller",
    subject: source.resource.plural,
    code: "unread",
    ...unchecked(message, fix),
  }));
}

/** Back ends that no class names any more, but that PVs still need in order to be attached or deleted. */
async function checkFormerSites(survey: Survey): Promise<Entry[]> {
  const current = new Set(survey.usableClasses.map(({ profile }) => siteOf(profile).endpoint));
  const former = new Map<string, Site>();
  for (const { details } of survey.volumes.values()) {
    if (details?.ours && details.record && !current.has(details.record.endpoint)) {
      former.set(details.record.endpoint, details.record);
    }
  }
  const check = async (site: Site): Promise<Entry> => {
    const reached = await reach(survey, site);
    const finding = "obstacle" in reached ? reached.obstacle : { code: "back-end", ...ok("it accepts the login") };
    return { group: "Back ends that only PVs name", ...finding, subject: survey.describe(site) };
  };
  return Promise.all(Array.from(former.values(), check));
}

/** Only logins that have just worked are used again, since failed ones count towards a lockout. */
async function workingAttachers(survey: Survey, classes: readonly Entry[]): Promise<Attacher[]> {
  const loggedIn = new Set(
    classes.filter(({ code, status }) => code === "login" && status === "ok").map(({ group }) => group),
  );
  const working = survey.usableClasses.filter(({ name }) => loggedIn.has(`StorageClass ${name}`));
  const backends = await Promise.all(working.map(({ profile }) => survey.open(siteOf(profile))));
  return [...new Set(backends.flatMap(({ attacher }) => attacher ?? []))];
}

/** Some faults show only on a claim: one that is too large, say, for a back end that has room. */
function checkClaims(survey: Survey): Entry[] {
  const byCause = new Map<string, string[]>();
  for (const { key, lastFailure } of waitingClaims(survey)) {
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
