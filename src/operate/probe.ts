// Read-only looks at a back end, as the controller would reach it.
import type { Backend, Check } from "../backends/backend.ts";
import type { ClassProfile } from "../backends/profile.ts";
import type { Failure } from "../base/failure.ts";
import { siteOf, type Site } from "../controllers/trust.ts";
import { failed, isFailure, ok, outcomeOf, problem, unchecked, type Entry, type Verdict } from "./report.ts";
import type { Survey } from "./survey.ts";

export type Finding = Omit<Entry, "group">;

/** The Secret, and then all that the driver checks for a class. */
export async function probeClass(survey: Survey, profile: ClassProfile): Promise<Finding[]> {
  const site = siteOf(profile);
  survey.caller.progress(`Checking ${survey.describe(site)}`);
  const backend = await outcomeOf(survey.open(site));
  if (isFailure(backend)) return [cannotOpen(survey, backend)];
  const { secret } = profile.endpoint;
  const opened = secret ? `${secret.namespace}/${secret.name} has the right type and keys` : "the class names none";
  const checks = await backend.check(profile.settings, survey.call);
  return [
    { subject: "Secret", code: "secret", ...ok(opened) },
    ...checks.map((check) => ({ subject: check.subject, code: codeOf(check), ...verdictOf(survey, site, check) })),
  ];
}

/** The back end, once it has answered and accepted the login, or else what stands in the way. */
export async function reach(survey: Survey, site: Site): Promise<{ backend: Backend } | { obstacle: Finding }> {
  survey.caller.progress(`Checking ${survey.describe(site)}`);
  const backend = await outcomeOf(survey.open(site));
  if (isFailure(backend)) return { obstacle: cannotOpen(survey, backend) };
  const answer = await outcomeOf(backend.ready(survey.call));
  if (!isFailure(answer)) return { backend };
  const verdict = (answer.code === "Unreachable" && outOfReach(survey, site, answer.message)) || failed(answer);
  return { obstacle: { subject: "back end", code: "back-end", ...verdict } };
}

function cannotOpen(survey: Survey, failure: Failure): Finding {
  const subject = failure.code === "NotOwned" ? "ledger" : "Secret";
  const isCallers = [...survey.unread.values()].includes(failure);
  const verdict = isCallers ? unchecked(failure.message, failure.fix) : failed(failure);
  return { subject, code: subject.toLowerCase(), ...verdict };
}

function codeOf({ subject }: Check): string {
  return subject.replace("free ", "").replaceAll(" ", "-");
}

function verdictOf(survey: Survey, site: Site, check: Check): Verdict {
  if (check.ok) return ok(check.detail);
  return (
    (check.subject === "address" && outOfReach(survey, site, check.detail)) || problem(check.detail, check.fix ?? "")
  );
}

/** A Service's name resolves only inside the cluster, so from outside its silence says nothing. */
export function outOfReach(survey: Survey, { endpoint }: Site, cause: string): Verdict | undefined {
  const url = survey.ledger?.entries.get(endpoint)?.url;
  if (survey.caller.inPod || !url || !/\.svc(\.|$)/.test(new URL(url).hostname)) return undefined;
  return unchecked(
    `${cause}. That address is a Service's, which only the cluster can reach`,
    `Run this command in the controller's pod. Or start kubectl port-forward, and add --connect-to ${url}=http://127.0.0.1:PORT`,
  );
}
