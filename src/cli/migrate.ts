import type { Command } from "commander";
import { invalid } from "../base/failure.ts";
import { migrate, planMigration } from "../operate/migrate/migrate.ts";
import { readKindAndName } from "./object-names.ts";
import { printReport } from "./report.ts";
import { addToolFlags, objectName, readTimeoutMs, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const HELP = `Prints a plan for the PVs and classes of the drivers that Stowage replaces: for those named, or else for all. Without a flag it changes nothing. After pvc/CLAIM, -n is the claim's namespace.`;

const DRIVERS = `
Drivers:
  Gluster  gluster.org/glusterblock, gluster.org/glusterfile, kubernetes.io/glusterfs
  oVirt    csi.ovirt.org, the FlexVolume driver
  Cinder   cinder.csi.openstack.org, kubernetes.io/cinder
  vSphere  csi.vsphere.vmware.com, kubernetes.io/vsphere-volume`;

interface Flags extends ToolFlags {
  apply?: boolean;
  rollback?: boolean;
  timeout?: string;
}

export function define(command: Command): void {
  command
    .usage("[--apply | --rollback] [PV | NAMESPACE/CLAIM | pvc/CLAIM]... [FLAGS]")
    .description(HELP)
    .addHelpText("after", DRIVERS)
    .argument("[NAME...]")
    .option("--apply", "replace each PV that needs it, keeping its volume and its claim; run it again to resume")
    .option("--rollback", "put the old PVs back")
    .option("--timeout <TIME>", "how long to wait for Kubernetes to rebind each claim (120s)");
  addToolFlags(command);
}

export async function main(command: Command): Promise<number> {
  const values = command.opts<Flags>();
  if (values.apply && values.rollback) throw invalid("--apply and --rollback are opposites", "Give one of them.");
  const timeoutMs = readTimeoutMs(values.timeout);
  const names = command.args.map(objectName);
  // An unset shell variable must not widen the command to every PV.
  if (names.includes("")) throw invalid("one of the names is empty", "Name a PV or NAMESPACE/CLAIM.");

  const toolbox = new Toolbox(values);
  const chosen = await Promise.all(
    names.map(async (name) => {
      const object = await readKindAndName(toolbox, name);
      return object?.kind === "claim" || object?.kind === "pv" ? object.key : name;
    }),
  );
  const outcome = await toolbox.use((view) =>
    values.apply || values.rollback
      ? migrate(view, chosen, values.apply ? "new" : "old", timeoutMs)
      : planMigration(view, chosen),
  );
  return printReport("migrate", values, outcome);
}
