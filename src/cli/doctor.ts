import { clean } from "../base/text.ts";
import { doctor } from "../operate/doctor/doctor.ts";
import { smokeClass } from "../operate/doctor/smoke.ts";
import { printReport, problemsFirst, sharedOnce } from "./report.ts";
import { shutdownSignal } from "./shutdown.ts";
import { objectName, printHelp, readTimeoutMs, TOOL_FLAGS } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";
import { parseFlags } from "./usage.ts";

const HELP = `Usage: stowage doctor [--smoke CLASS] [FLAGS]

Checks a deployment, its classes and their back ends, and gives a fix for each failure. Only --smoke changes anything.

  --smoke CLASS           make a real 1Gi claim in the storage namespace, have a pod write a file, and remove both
  --image IMAGE           for that pod; it needs only sh (Stowage's own)
  --timeout TIME          how long --smoke waits for each step (120s)
  --service-account NAME  the controller's (that of its pod, or else stowage)`;

export async function main(args: string[]): Promise<number> {
  const own = {
    smoke: { type: "string" },
    image: { type: "string" },
    timeout: { type: "string" },
    "service-account": { type: "string" },
  } as const;
  const { values } = parseFlags("doctor", { args, options: { ...TOOL_FLAGS, ...own } });
  if (values.help) return printHelp(HELP);
  const timeoutMs = readTimeoutMs(values.timeout);
  const image = clean(values.image ?? "") || undefined;
  const serviceAccount = values["service-account"] && objectName(values["service-account"]);

  const outcome = await new Toolbox(values).use((view) => {
    const storageClass = values.smoke === undefined ? undefined : smokeClass(view, objectName(values.smoke));
    const smoke = storageClass && { storageClass, timeoutMs, image, trapInterrupt: shutdownSignal };
    return doctor(view, { serviceAccount, smoke });
  });
  return printReport("doctor", values, outcome, problemsFirst(sharedOnce(outcome.result)));
}
