import type { Command } from "commander";
import { invalid } from "../base/failure.ts";
import { clean } from "../base/text.ts";
import { doctor } from "../operate/doctor/doctor.ts";
import { smokeClass } from "../operate/doctor/smoke/smoke.ts";
import { printReport, problemsFirst, sharedOnce } from "./report.ts";
import { shutdownSignal } from "./shutdown.ts";
import { addToolFlags, objectName, readTimeoutMs, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const HELP = `Checks a deployment, its classes and their back ends, and gives a fix for each failure. Only --smoke changes anything.`;

interface Flags extends ToolFlags {
  smoke?: string;
  full?: boolean;
  image?: string;
  timeout?: string;
  serviceAccount?: string;
}

export function define(command: Command): void {
  command
    .usage("[--smoke CLASS [--full]] [FLAGS]")
    .description(HELP)
    .option(
      "--smoke <CLASS>",
      "make a real 1Gi claim in the storage namespace, have a pod write a file, and remove both",
    )
    .option("--full", "also grow, snapshot, clone, restore and move that volume, and check its data each time")
    .option("--image <IMAGE>", "for the pods; it needs sh, and for --full sync, stat and sleep (Stowage's own)")
    .option("--timeout <TIME>", "how long --smoke waits for each step (120s)")
    .option("--service-account <NAME>", "the controller's (that of its pod, or else stowage)");
  addToolFlags(command);
}

export async function main(command: Command): Promise<number> {
  const values = command.opts<Flags>();
  const isFull = values.full ?? false;
  if (isFull && values.smoke === undefined) throw invalid("--full extends the smoke test", "Add --smoke CLASS.");
  const timeoutMs = readTimeoutMs(values.timeout);
  const image = clean(values.image ?? "") || undefined;
  const serviceAccount = values.serviceAccount && objectName(values.serviceAccount);

  const outcome = await new Toolbox(values).use((view) => {
    const storageClass = values.smoke === undefined ? undefined : smokeClass(view, objectName(values.smoke));
    const smoke = storageClass && { storageClass, isFull, timeoutMs, image, trapInterrupt: shutdownSignal };
    return doctor(view, { serviceAccount, smoke });
  });
  return printReport("doctor", values, outcome, problemsFirst(sharedOnce(outcome.result)));
}
