import type { Command } from "commander";
import { invalid } from "../base/failure.ts";
import { provisionerOfPVs } from "../operate/discovery.ts";
import { isChosen, undelete, type UndeleteRequest } from "../operate/undelete/undelete.ts";
import { claimRefOf } from "../records/pv.ts";
import { objectOf, readKindAndName } from "./object-names.ts";
import { printReport } from "./report.ts";
import { addToolFlags, objectName, readTimeoutMs, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const USAGE = `NAMESPACE/CLAIM [--apply] [FLAGS]
       stowage undelete pv/NAME [--apply] [FLAGS]
       stowage undelete --all -n NAMESPACE [--apply] [FLAGS]`;

const HELP = `Makes a deleted claim again, on the volume that has outlasted it under KEEP_DELETED_FOR or policy Retain. It prints the plan, and only --apply changes anything. It never replaces a claim that exists.`;

interface Flags extends ToolFlags {
  all?: boolean;
  apply?: boolean;
  timeout?: string;
}

export function define(command: Command): void {
  command
    .usage(USAGE)
    .description(HELP)
    .argument("[CLAIM]")
    .option("--all", "every deleted claim of the namespace that -n names")
    .option("--apply", "make the claim, and its namespace if that has gone; run it again to resume")
    .option("--timeout <TIME>", "how long to wait for Kubernetes to bind each claim (120s)");
  addToolFlags(command, "the claim's namespace");
}

export async function main(command: Command): Promise<number> {
  const flags = command.opts<Flags>();
  const how = { apply: flags.apply ?? false, timeoutMs: readTimeoutMs(flags.timeout) };
  const [typed] = command.args;
  if (flags.all ? typed !== undefined || !flags.namespace : typed === undefined)
    throw invalid("undelete takes one claim, or --all with -n", 'Run "stowage undelete NAMESPACE/CLAIM".');
  const toolbox = new Toolbox(flags);
  const request = await readRequest(toolbox, typed);
  const outcome = await toolbox.use(
    (view) => undelete(view, request, how),
    () => provisionerOfPVs(toolbox.client, (pv) => isChosen(request, pv.metadata.name, claimRefOf(pv))),
  );
  return printReport("undelete", flags, outcome);
}

async function readRequest(toolbox: Toolbox, typed: string | undefined): Promise<UndeleteRequest> {
  if (typed === undefined) return { kind: "namespace", key: objectName(toolbox.takeNamespaceFlag()) };
  const { kind, key } = (await readKindAndName(toolbox, typed)) ?? objectOf(toolbox, "claim", typed);
  if (kind === "claim" || kind === "pv") return { kind, key };
  throw invalid(`a ${kind} cannot be undeleted`, "Name a claim, or its PV as pv/NAME.");
}
