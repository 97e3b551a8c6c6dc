#!/usr/bin/env node
import { asFailure } from "../base/failure.ts";
import manifest from "../../package.json" with { type: "json" };
import { isUsageError } from "./usage.ts";

/** Resolves with the exit code. */
type Command = (args: string[]) => Promise<number>;

// Each command is loaded on demand, so that `--help` and the node service never load a cluster client.
const COMMANDS: Record<string, { summary: string; load(): Promise<{ main: Command }> }> = {
  run: { summary: "Run the controller (the default)", load: () => import("./run.ts") },
  node: { summary: "Mount volumes on this machine, for kubelet or Nomad", load: () => import("./node.ts") },
  csi: { summary: "Serve volumes to Nomad, as a CSI controller with no Kubernetes", load: () => import("./csi.ts") },
  doctor: { summary: "Check a deployment, with a fix for each failure", load: () => import("./doctor.ts") },
  explain: { summary: "Say why a claim is as it is, and what happens next", load: () => import("./explain.ts") },
  audit: { summary: "Compare the back ends with the cluster", load: () => import("./audit.ts") },
  migrate: { summary: "Take over the PVs of retired provisioners and drivers", load: () => import("./migrate.ts") },
};

function help(): string {
  const commands = Object.entries(COMMANDS).map(([name, { summary }]) => `  ${name.padEnd(9)}${summary}`);
  return [
    "Stowage provisions Gluster (Heketi), oVirt, Cinder and vSphere volumes for Kubernetes and Nomad.",
    "",
    "Usage: stowage [COMMAND] [FLAGS]",
    "",
    ...commands,
    "",
    "`stowage COMMAND --help` lists a command's flags and variables.",
  ].join("\n");
}

async function dispatch(argv: string[]): Promise<number> {
  const [first = "run"] = argv;
  if (/^(-h|--?help|help)$/.test(first)) return print(help());
  if (/^(--?version|version)$/.test(first)) return print(manifest.version);
  const [name, args] = first.startsWith("-") ? ["run", argv] : [first.toLowerCase(), argv.slice(1)];
  const command = Object.hasOwn(COMMANDS, name) ? COMMANDS[name] : undefined;
  if (!command) {
    console.error(`stowage: unknown command "${first}"\n\n${help()}`);
    return 2;
  }
  try {
    return await (await command.load()).main(args);
  } catch (error) {
    console.error(`stowage: ${asFailure(error).explanation}`);
    return isUsageError(error) ? 2 : 1;
  }
}

function print(text: string): number {
  console.log(text);
  return 0;
}

const exitCode = await dispatch(process.argv.slice(2));
// Pooled sockets would keep the process alive, but a pipe must be drained before it exits.
process.stdout.write("", () => process.exit(exitCode));
