// The flags that the operator's tools share, and the values that people type for them.
import { InvalidArgumentError, Option, type Command } from "commander";
import type { AccessMode } from "../access/modes.ts";
import { invalid } from "../base/failure.ts";
import { clean, excerpt, isObjectName } from "../base/text.ts";

const TOOL_HELP = `
With no name or namespace, it finds the deployment by its Lease or its ConfigMap of endpoints.
Exit code 0: all well; 1: findings; 2: bad usage or configuration.`;

export const VOLUME_MODES = ["Filesystem", "Block"];

const ACCESS_MODES: Record<string, AccessMode> = {
  rwo: "ReadWriteOnce",
  rwop: "ReadWriteOncePod",
  rox: "ReadOnlyMany",
  rwx: "ReadWriteMany",
};

export interface ToolFlags {
  namespace?: string;
  provisioner?: string;
  kubeconfig?: string;
  context?: string;
  connectTo?: string[];
  output?: string;
}

export function addToolFlags(command: Command, namespace = "the storage namespace (POD_NAMESPACE)"): void {
  command
    .option("-n, --namespace <NAME>", namespace)
    .option("--provisioner <NAME>", "the deployment's name (PROVISIONER_NAME)")
    .option("--kubeconfig <FILE>", "as for kubectl (KUBECONFIG)")
    .option("--context <NAME>", "as for kubectl")
    .option("--connect-to <URL=URL>", "reach a class's resturl at another address, such as a port-forward's", repeated)
    .addOption(choice("-o, --output <FORMAT>", "how to print the result", ["text", "json"]))
    .addOption(new Option("--json", "the same as -o json").implies({ output: "json" }))
    .addHelpText("after", TOOL_HELP);
}

/** For a flag that may be given several times. */
export function repeated(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value];
}

/** A flag with fixed values, in any case. The keys of `aliases` are in lower case. */
export function choice(
  flags: string,
  help: string,
  values: readonly string[],
  aliases: Readonly<Record<string, string>> = {},
): Option {
  return new Option(flags, help).choices(values).argParser((typed) => {
    const value = values.find((one) => one.toLowerCase() === objectName(typed) || one === aliases[objectName(typed)]);
    if (!value) throw new InvalidArgumentError(`Give it ${values.join(" or ")}.`);
    return value;
  });
}

export function accessModeFlag(help: string): Option {
  return choice("--access-mode <MODE>", help, Object.values(ACCESS_MODES), ACCESS_MODES);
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
