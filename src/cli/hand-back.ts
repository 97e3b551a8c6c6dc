import type { Command } from "commander";
import { invalid } from "../base/failure.ts";
import { clean, excerpt, splitList } from "../base/text.ts";
import { handBack } from "../operate/hand-back/hand-back.ts";
import { printReport } from "./report.ts";
import { addToolFlags, readTimeoutMs, repeated, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const HELP = `Leaves every claim, PV, attachment and snapshot as the CSI driver that Stowage replaces expects it. It first names what that driver could not serve. Without --apply it changes nothing; with it, Stowage's controller must be stopped.`;

interface Flags extends ToolFlags {
  apply?: boolean;
  uninstall?: boolean;
  dropLabel?: string[];
  timeout?: string;
}

export function define(command: Command): void {
  command
    .usage("[--apply] [--uninstall] [FLAGS]")
    .description(HELP)
    .option("--apply", "make the changes; run it again to resume")
    .option("--uninstall", "no driver follows: check that no disk is attached, and remove Stowage's finalizers")
    .option("--drop-label <KEY>", "take a label that the driver will not set on nodes out of PVs' affinity", repeated)
    .option("--timeout <TIME>", "how long to wait for Kubernetes to rebind each claim (120s)");
  addToolFlags(command);
}

export async function main(command: Command): Promise<number> {
  const values = command.opts<Flags>();
  const request = {
    apply: values.apply ?? false,
    uninstall: values.uninstall ?? false,
    dropLabels: (values.dropLabel ?? []).flatMap((keys) => splitList(clean(keys))),
    timeoutMs: readTimeoutMs(values.timeout),
  };
  const odd = request.dropLabels.find((key) => !/^[\w./-]+$/.test(key));
  if (odd) throw invalid(`"${excerpt(odd, 80)}" is not a label's key`, "Give the key alone, without a value.");
  return printReport("hand-back", values, await new Toolbox(values).use((view) => handBack(view, request)));
}
