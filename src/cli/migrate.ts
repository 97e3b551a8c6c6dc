import { invalid } from "../base/failure.ts";
import { migrate, planMigration } from "../operate/migrate/migrate.ts";
import { printReport } from "./report.ts";
import { objectName, printHelp, readTimeoutMs, TOOL_FLAGS } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";
import { parseFlags } from "./usage.ts";

const HELP = `Usage: stowage migrate [--apply | --rollback] [PV | NAMESPACE/CLAIM]... [FLAGS]

Prints a plan for the PVs and classes of glusterblock, kubernetes.io/glusterfs, the oVirt FlexVolume driver and
csi.ovirt.org: for those named, or else for all. Without a flag it changes nothing.

  --apply                 replace each PV that needs it, keeping its volume and its claim; run it again to resume
  --rollback              put the old PVs back
  --timeout TIME          how long to wait for Kubernetes to rebind each claim (120s)`;

export async function main(args: string[]): Promise<number> {
  const own = { apply: { type: "boolean" }, rollback: { type: "boolean" }, timeout: { type: "string" } } as const;
  const { values, positionals } = parseFlags("migrate", {
    args,
    options: { ...TOOL_FLAGS, ...own },
    allowPositionals: true,
  });
  if (values.help) return printHelp(HELP);
  if (values.apply && values.rollback) throw invalid("--apply and --rollback are opposites", "Give one of them.");
  const timeoutMs = readTimeoutMs(values.timeout);
  const chosen = positionals.map(objectName);
  // An unset shell variable must not widen the command to every PV.
  if (chosen.includes("")) throw invalid("one of the names is empty", "Name a PV or NAMESPACE/CLAIM.");

  const outcome = await new Toolbox(values).use((view) =>
    values.apply || values.rollback
      ? migrate(view, chosen, values.apply ? "new" : "old", timeoutMs)
      : planMigration(view, chosen),
  );
  return printReport("migrate", values, outcome);
}
