import type { Command } from "commander";
import { provisionerOfPVs } from "../operate/discovery.ts";
import { purge } from "../operate/undelete/purge.ts";
import { printReport } from "./report.ts";
import { addToolFlags, objectName, readTimeoutMs, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const HELP = `Destroys the volume of a deleted claim before its time under KEEP_DELETED_FOR has ended. It prints the plan, and only --apply changes anything. The controller does the deleting, so it has to run.`;

interface Flags extends ToolFlags {
  apply?: boolean;
  timeout?: string;
}

export function define(command: Command): void {
  command
    .usage("PV... [--apply] [FLAGS]")
    .description(HELP)
    .argument("<PV...>")
    .option("--apply", "destroy the volumes")
    .option("--timeout <TIME>", "how long to wait for each to go (120s)");
  addToolFlags(command);
}

export async function main(command: Command): Promise<number> {
  const flags = command.opts<Flags>();
  const names = [...new Set(command.args.map((typed) => objectName(typed).replace(/^(pv|persistentvolumes?)\//, "")))];
  const how = { apply: flags.apply ?? false, timeoutMs: readTimeoutMs(flags.timeout) };
  const toolbox = new Toolbox(flags);
  const outcome = await toolbox.use(
    (view) => purge(view, names, how),
    () => provisionerOfPVs(toolbox.client, ({ metadata }) => names.includes(metadata.name)),
  );
  return printReport("purge", flags, outcome);
}
