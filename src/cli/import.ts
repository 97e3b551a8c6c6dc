import type { Command } from "commander";
import { invalid } from "../base/failure.ts";
import { clean } from "../base/text.ts";
import { provisionerOfClass } from "../operate/discovery.ts";
import { importVolume } from "../operate/import/import.ts";
import { printReport } from "./report.ts";
import {
  accessModeFlag,
  addToolFlags,
  choice,
  claimKey,
  objectName,
  readTimeoutMs,
  VOLUME_MODES,
  type ToolFlags,
} from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const HELP = `Gives an existing volume a PV, with policy Retain and the volume's real size, and a claim that is bound to it. It prints the plan, and only --apply changes anything. VOLUME is an id or a name; "stowage audit --all" lists both.`;

interface Flags extends ToolFlags {
  class: string;
  claim: string;
  fsType?: string;
  volumeMode?: string;
  accessMode?: string;
  apply?: boolean;
  timeout?: string;
}

export function define(command: Command): void {
  const accessMode = "the claim's access mode (ReadWriteMany for a Gluster file volume, or else ReadWriteOnce)";
  command
    .usage("VOLUME --class CLASS --claim NAMESPACE/NAME [--apply] [FLAGS]")
    .description(HELP)
    .argument("<VOLUME>")
    .requiredOption("--class <CLASS>", "the StorageClass whose back end has the volume")
    .requiredOption("--claim <NAMESPACE/NAME>", "the claim to create, or one that is waiting")
    .option("--fs-type <TYPE>", "the file system that the volume holds (the class's)")
    .addOption(choice("--volume-mode <MODE>", "Block for a raw device", VOLUME_MODES))
    .addOption(accessModeFlag(accessMode))
    .option("--apply", "create the PV and the claim; run it again to resume")
    .option("--timeout <TIME>", "how long to wait for Kubernetes to bind them (120s)");
  addToolFlags(command);
}

export async function main(command: Command): Promise<number> {
  const flags = command.opts<Flags>();
  const request = {
    volume: clean(command.args[0] ?? ""),
    className: objectName(flags.class),
    claim: claimKey(flags.claim),
    fsType: flags.fsType === undefined ? undefined : objectName(flags.fsType),
    volumeMode: flags.volumeMode,
    accessMode: flags.accessMode,
  };
  // An unset shell variable must not match a disk that has no name, or stand for the class's type.
  if (!request.volume) throw invalid("VOLUME is empty", "Give the volume's id or name.");
  if (request.fsType === "") throw invalid("--fs-type is empty", "Give it a type such as ext4, or leave it out.");
  const how = { apply: flags.apply ?? false, timeoutMs: readTimeoutMs(flags.timeout) };
  const toolbox = new Toolbox(flags);
  const outcome = await toolbox.use(
    (view) => importVolume(view, request, how),
    () => provisionerOfClass(toolbox.client, request.className),
  );
  return printReport("import", flags, outcome);
}
