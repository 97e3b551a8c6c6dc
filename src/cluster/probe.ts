// Read-only looks at a back end, as the controller would reach it.
import type { Backend, Check } from "../backends/backend.ts";
import type { ParsedClass } from "../backends/class-config.ts";
import type { Failure } from "../base/failure.ts";
import { backendRefOf, type BackendRef } from "./endpoints.ts";
import { failed, isFailure, ok, outcomeOf, problem, unchecked, type Finding, type Verdict } from "./findings.ts";
import type { ClusterView } from "./view.ts";

/** The Secret, and then all that the back end checks for a class. */
export async function probeClass(view: ClusterView, config: ParsedClass): Promise<Finding[]> {
  return (await Promise.all(view.serversOf(config).map((server) => probeServer(view, server)))).flat();
}

async function probeServer(view: ClusterView, config: ParsedClass): Promise<Finding[]> {
  const backendRef = backendRefOf(config);
  view.caller.progress(`Checking ${view.describe(backendRef)}`);
  const backend = await outcomeOf(view.open(backendRef));
  if (isFailure(backend)) return [cannotOpen(view, backend)];
  const { secret } = config.endpoint;
  const opened = secret ? `${secret.namespace}/${secret.name} has the right type and keys` : "the class names none";
  const checks = await backend.check(config.settings, { ...view.call, nodes: () => [...view.nodes.values()] });
  return [
    { subject: "Secret", code: "secret", ...ok(opened) },
    ...checks.map((check) => ({ subject: check.subject, code: codeOf(check), ...verdictOf(view, backendRef, check) })),
  ];
}

/** The back end, once it has answered and accepted the login, or else what stands in the way. */
export async function reach(
  view: ClusterView,
  backendRef: BackendRef,
): Promise<{ backend: Backend } | { obstacle: Finding }> {
  view.caller.progress(`Checking ${view.describe(backendRef)}`);
  const backend = await outcomeOf(view.open(backendRef));
  if (isFailure(backend)) return { obstacle: cannotOpen(view, backend) };
  const answer = await outcomeOf(backend.ready(view.call));
  if (!isFailure(answer)) return { backend };
  const verdict = (answer.code === "Unreachable" && outOfReach(view, backendRef, answer.message)) || failed(answer);
  return { obstacle: { subject: "back end", code: "back-end", ...verdict } };
}

function cannotOpen(view: ClusterView, failure: Failure): Finding {
  const about =
    failure.code === "NotOwned" ? { subject: "allowlist", code: "ledger" } : { subject: "Secret", code: "secret" };
  const isCallers = [...view.unread.values()].includes(failure);
  const verdict = isCallers ? unchecked(failure.message, failure.fix) : failed(failure);
  return { ...about, ...verdict };
}

function codeOf({ subject }: Check): string {
  return subject.replace("free ", "").replaceAll(" ", "-");
}

function verdictOf(view: ClusterView, backendRef: BackendRef, check: Check): Verdict {
  if (check.ok) return ok(check.detail);
  return (
    (check.subject === "address" && outOfReach(view, backendRef, check.detail)) ||
    problem(check.detail, check.fix ?? "")
  );
}

/** A Service's name resolves only inside the cluster, so from outside its silence says nothing. */
export function outOfReach(view: ClusterView, { endpoint }: BackendRef, cause: string): Verdict | undefined {
  const url = view.allowlist?.entries.get(endpoint)?.url;
  if (view.caller.inPod || !url || !/\.svc(\.|$)/.test(new URL(url).hostname)) return undefined;
  return unchecked(
    `${cause}. That address is a Service's, which only the cluster can reach`,
    `Run this command in the controller's pod. Or start kubectl port-forward, and add --connect-to ${url}=http://127.0.0.1:PORT`,
  );
}

export async function obstaclesAt(view: ClusterView, backendRef: BackendRef): Promise<Finding[]> {
  const reached = await reach(view, backendRef);
  return "obstacle" in reached ? [reached.obstacle] : [];
}
