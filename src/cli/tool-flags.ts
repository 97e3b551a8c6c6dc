// The flags that the operator's tools share, and the values that people type for them.
import { invalid } from "../base/failure.ts";
import { clean, excerpt, isObjectName } from "../base/text.ts";

export const TOOL_FLAGS = {
  namespace: { type: "string", short: "n" },
  provisioner: { type: "string" },
  kubeconfig: { type: "string" },
  context: { type: "string" },
  "connect-to": { type: "string", multiple: true },
  json: { type: "boolean" },
  help: { type: "boolean", short: "h" },
} as const;

const TOOL_HELP = `  -n, --namespace NAME    the storage namespace (POD_NAMESPACE)
  --provisioner NAME      the deployment's name (PROVISIONER_NAME)
  --kubeconfig FILE       as for kubectl (KUBECONFIG)
  --context NAME          as for kubectl
  --connect-to URL=URL    reach a class's resturl at another address, such as a port-forward's
  --json                  print the result as JSON

With no name or namespace, it finds the deployment by its Lease or its ConfigMap of endpoints.
Exit code 0: all well; 1: findings; 2: bad usage or configuration.`;

export interface ToolFlags {
  namespace?: string;
  provisioner?: string;
  kubeconfig?: string;
  context?: string;
  "connect-to"?: string[];
  json?: boolean;
}

export function printHelp(own: string): number {
  console.log(`${own}\n${TOOL_HELP}`);
  return 0;
}

/** A name as Kubernetes stores it. */
export function objectName(typed: string): string {
  return clean(typed).replace(/\/+$/, "").toLowerCase();
}

export function claimKey(typed: string, usualNamespace?: string): string {
  const parts = objectName(typed).split("/");
  if (parts.length === 1 && usualNamespace) parts.unshift(objectName(usualNamespace));
  if (parts.length === 2 && parts.every(isObjectName)) return parts.join("/");
  throw invalid(`"${excerpt(typed, 80)}" does not name a claim`, "Write it as NAMESPACE/CLAIM.");
}

export function readTimeoutMs(typed = "120"): number {
  const [, amount, unit] = /^(\d{1,5})([sm]?)$/i.exec(clean(typed)) ?? [];
  if (!Number(amount)) throw invalid(`--timeout is "${excerpt(typed, 80)}"`, "Give it a time such as 90s or 5m.");
  return Number(amount) * (unit?.toLowerCase() === "m" ? 60_000 : 1_000);
}
