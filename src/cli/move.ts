import { Option, type Command } from "commander";
import { invalid } from "../base/failure.ts";
import { parseQuantity } from "../base/quantity.ts";
import { clean, excerpt } from "../base/text.ts";
import { provisionerOfClass } from "../operate/discovery.ts";
import { moveClaims } from "../operate/move/move.ts";
import type { Selection } from "../operate/move/select.ts";
import { objectOf, readKindAndName } from "./object-names.ts";
import { printReport } from "./report.ts";
import { shutdownSignal } from "./shutdown.ts";
import { accessModeFlag, addToolFlags, objectName, readTimeoutMs, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const USAGE = `CLAIMS --to CLASS [--apply] [FLAGS]
       stowage move CLAIMS --rollback [--apply] [FLAGS]
       stowage move CLAIMS --finish [--apply] [FLAGS]`;

const HELP = `Copies a claim's data to a volume of another class, under the same claim name. It copies while the workload runs, and stops the workload only for the last pass. It prints the plan, and only --apply changes anything. Run it again to resume.

CLAIMS is one or more NAMESPACE/CLAIM, or --all -n NAMESPACE, or -l SELECTOR, or --from CLASS.`;

const MOST_PARALLEL = 50;

interface Flags extends ToolFlags {
  to?: string;
  from?: string;
  selector?: string;
  all?: boolean;
  allNamespaces?: boolean;
  size?: string;
  accessMode?: string;
  node?: string;
  image?: string;
  parallel?: string;
  rollback?: boolean;
  discardWrites?: boolean;
  finish?: boolean;
  apply?: boolean;
  timeout?: string;
}

export function define(command: Command): void {
  const forward = ["to", "size", "accessMode"];
  command
    .usage(USAGE)
    .description(HELP)
    .argument("[CLAIM...]")
    .option("--to <CLASS>", "the StorageClass of the new volume")
    .option("--all", "every claim of the namespace")
    .option("-l, --selector <SELECTOR>", "the claims of the namespace that have these labels")
    .option("--from <CLASS>", "the claims of this StorageClass, in every namespace unless -n names one")
    .option("-A, --all-namespaces", "apply --all or -l to every namespace")
    .option("--size <SIZE>", "the new volume's size, such as 10Gi (that of the old one)")
    .addOption(accessModeFlag("the new volume's access mode (the claim's)"))
    .option("--node <NODE>", "a node that has to reach the new volume, which chooses its zone")
    .option("--image <IMAGE>", "Stowage's image, for the pods that copy (the controller's)")
    .option("--parallel <NUMBER>", "how many claims to move at a time (1)")
    .addOption(new Option("--rollback", "give a move up, or go back to the old volume").conflicts(forward))
    .addOption(new Option("--discard-writes", "go back though the workload has written").conflicts(forward))
    .addOption(
      new Option("--finish", "give the old volume up").conflicts(["size", "accessMode", "rollback", "discardWrites"]),
    )
    .option("--apply", "carry it out")
    .option("--timeout <TIME>", "how long to wait for each step but the copying (5m)");
  addToolFlags(command, "the claims' namespace");
}

export async function main(command: Command): Promise<number> {
  const flags = command.opts<Flags>();
  if (flags.discardWrites && !flags.rollback) throw invalid("--discard-writes is for a rollback", "Add --rollback.");
  const to = {
    ...(flags.to !== undefined && { className: objectName(flags.to) }),
    ...(flags.size !== undefined && { size: readSize(flags.size) }),
    ...(flags.accessMode && { accessModes: [flags.accessMode] }),
  };
  const how = {
    action: flags.finish ? "finish" : flags.discardWrites ? "discard" : flags.rollback ? "rollback" : "move",
    to,
    node: flags.node && objectName(flags.node),
    image: flags.image && clean(flags.image),
    parallel: readParallel(flags.parallel),
    apply: flags.apply ?? false,
    timeoutMs: readTimeoutMs(flags.timeout ?? "5m"),
  } as const;
  const toolbox = new Toolbox(flags);
  const selection = await readSelection(toolbox, command.args, flags);
  const outcome = await toolbox.use(
    (view) => moveClaims(view, { ...how, selection, interrupt: shutdownSignal() }),
    // Any deployment can move any claim, but only that of the new class can tell whether there is room.
    async (fitting) => {
      const provisioner = await provisionerOfClass(toolbox.client, to.className);
      return fitting.find((one) => one === provisioner) ?? fitting[0];
    },
  );
  return printReport("move", flags, outcome);
}

async function readSelection(toolbox: Toolbox, typed: readonly string[], flags: Flags): Promise<Selection> {
  const [selector, from] = [flags.selector && clean(flags.selector), flags.from && objectName(flags.from)];
  // A variable that a script has left empty must not widen the choice.
  if (
    typed.length > 0 === Boolean(flags.all ?? selector ?? from) ||
    selector === "" ||
    from === "" ||
    flags.namespace === ""
  )
    throw invalid(
      "move takes claims by name, or by --all, -l or --from",
      'Run "stowage move NAMESPACE/CLAIM --to CLASS".',
    );
  const namespace = objectName(toolbox.takeNamespaceFlag());
  const keys = typed.map(async (text) => {
    const { kind, key } = (await readKindAndName(toolbox, text)) ?? objectOf(toolbox, "claim", text);
    if (kind === "claim") return key;
    throw invalid(`a ${kind} cannot be moved`, "Name its claim.");
  });
  const isEverywhere = flags.allNamespaces ?? (from && flags.namespace === undefined);
  return { keys: await Promise.all(keys), namespace: isEverywhere ? undefined : namespace, selector, from };
}

function readSize(typed: string): string {
  const size = clean(typed)
    .replace(/ /g, "")
    .replace(/^([\d.]+)([mgtp])ib?$/i, (_, amount, unit: string) => `${amount}${unit.toUpperCase()}i`);
  if (/[MGTP]i?$/.test(size) && parseQuantity(size)) return size;
  throw invalid(`--size is "${excerpt(typed, 80)}"`, "Give it a size with its unit, such as 10Gi.");
}

function readParallel(typed = "1"): number {
  const number = Number(clean(typed));
  if (Number.isInteger(number) && number >= 1 && number <= MOST_PARALLEL) return number;
  throw invalid(`--parallel is "${excerpt(typed, 80)}"`, `Give it a number from 1 to ${MOST_PARALLEL}.`);
}
