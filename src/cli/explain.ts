import type { Command } from "commander";
import { invalid } from "../base/failure.ts";
import { explain, provisionerOf, type Question } from "../operate/explain/explain.ts";
import { kindNamed, objectOf, readKindAndName } from "./object-names.ts";
import { printReport, problemsFirst } from "./report.ts";
import { addToolFlags, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const USAGE = `NAMESPACE/CLAIM [FLAGS]
       stowage explain CLAIM | pvc/CLAIM | pod/POD | volumesnapshot/NAME [-n NAMESPACE] [FLAGS]
       stowage explain pv/NAME | volumeattachment/NAME [FLAGS]`;

const HELP = `Says why a claim, its PV, its attachments and its pods are as they are, and what happens next. It changes nothing, needs no running controller, and works for a claim that has been deleted. For a claim or a pod that is named without its namespace, -n is that namespace.`;

const KIND_FLAGS = ["pod", "pv", "attachment"] as const;
type Flags = ToolFlags & Partial<Record<(typeof KIND_FLAGS)[number], string>>;

export function define(command: Command): void {
  command
    .usage(USAGE)
    .description(HELP)
    .argument("[OBJECT...]")
    .option("--pod <NAMESPACE/POD>", "explain a pod and each of its claims")
    .option("--pv <NAME>", "explain a PV and its attachments")
    .option("--attachment <NAME>", "explain a VolumeAttachment");
  addToolFlags(command);
}

export async function main(command: Command): Promise<number> {
  const flags = command.opts<Flags>();
  const [subject, ...others] = subjectsOf(command.args, flags);
  if (!subject || others.length > 0) {
    throw invalid("explain takes one claim, pod, PV, attachment or snapshot", 'Run "stowage explain NAMESPACE/CLAIM".');
  }
  const { kind, typed } = subject;
  const toolbox = new Toolbox(flags);
  const question =
    (kind ? undefined : await readKindAndName(toolbox, typed)) ?? objectOf(toolbox, kind ?? "claim", typed);
  const hint = question.kind === "claim" ? () => provisionerOf(toolbox.client, question.key) : undefined;
  const outcome = await toolbox.use((view) => explain(view, question), hint);
  return printReport("explain", flags, outcome, problemsFirst(outcome.result));
}

function subjectsOf(words: readonly string[], flags: Flags): { kind?: Question["kind"]; typed: string }[] {
  const [first = "", ...rest] = words;
  const stated = rest.length > 0 ? kindNamed(first) : undefined;
  return [
    ...(stated ? rest : words).map((typed) => ({ kind: stated, typed })),
    ...KIND_FLAGS.flatMap((kind) => (flags[kind] === undefined ? [] : { kind, typed: flags[kind] })),
  ];
}
