import { open, type FileHandle } from "node:fs/promises";
import type { Command } from "commander";
import { invalid, messageOf } from "../base/failure.ts";
import { clean } from "../base/text.ts";
import { gatherBundle } from "../operate/doctor/bundle.ts";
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
  bundle?: string;
}

export function define(command: Command): void {
  command
    .usage("[--smoke CLASS [--full]] [--bundle FILE] [FLAGS]")
    .description(HELP)
    .option(
      "--smoke <CLASS>",
      "make a real 1Gi claim in the storage namespace, have a pod write a file, and remove both",
    )
    .option("--full", "also grow, snapshot, clone, restore and move that volume, and check its data each time")
    .option(
      "--image <IMAGE>",
      "the image for the test's pods, which needs sh, and for --full also sync, stat and sleep (Stowage's own)",
    )
    .option("--timeout <TIME>", "how long --smoke waits for each step (120s)")
    .option("--bundle <FILE>", "also write what a bug report needs to this file, as JSON and with no secret in it")
    .option(
      "--service-account <NAME>",
      "the service account whose rights to check (that of the controller's pod, or else stowage)",
    );
  addToolFlags(command);
}

export async function main(command: Command): Promise<number> {
  const values = command.opts<Flags>();
  const isFull = values.full ?? false;
  if (isFull && values.smoke === undefined) throw invalid("--full extends the smoke test", "Add --smoke CLASS.");
  const timeoutMs = readTimeoutMs(values.timeout);
  const image = clean(values.image ?? "") || undefined;
  const serviceAccount = values.serviceAccount && objectName(values.serviceAccount);

  const outcome = await new Toolbox(values).use(async (view) => {
    const storageClass = values.smoke === undefined ? undefined : smokeClass(view, objectName(values.smoke));
    const smoke = storageClass && { storageClass, isFull, timeoutMs, image, trapInterrupt: shutdownSignal };
    // It is opened first, so that a wrong path does not waste a long smoke test.
    const bundle = values.bundle === undefined ? undefined : await openBundle(values.bundle);
    const entries = await doctor(view, { serviceAccount, smoke });
    await bundle?.writeFile(`${JSON.stringify(await gatherBundle(view, entries), undefined, 2)}\n`);
    await bundle?.close();
    return entries;
  });
  if (values.bundle !== undefined) {
    console.error(
      `Wrote ${values.bundle}. It names your hosts, namespaces and claims, so read it before you share it.`,
    );
  }
  return printReport("doctor", values, outcome, problemsFirst(sharedOnce(outcome.result)));
}

function openBundle(file: string): Promise<FileHandle> {
  return open(file, "w", 0o600).catch((error: unknown) => {
    throw invalid(
      `cannot write the bundle: ${messageOf(error)}`,
      "Give --bundle a file in a folder that you may write to.",
    );
  });
}
