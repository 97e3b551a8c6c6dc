import type { Command } from "commander";
import { invalid } from "../base/failure.ts";
import type { Entry } from "../cluster/findings.ts";
import type { ClusterView } from "../cluster/view.ts";
import { migrate, planMigration } from "../operate/migrate/migrate.ts";
import { readKindAndName } from "./object-names.ts";
import { printReport } from "./report.ts";
import { addToolFlags, objectName, readTimeoutMs, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const HELP = `Prints a plan for the PVs, classes and snapshots of the drivers that Stowage replaces: for those named, or else for all. Before Stowage is installed, it checks a takeover of each driver that it finds, and prints the steps. Without a flag it changes nothing. After pvc/CLAIM, -n is the claim's namespace.`;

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
  if (values.apply || values.rollback) {
    const goal = values.apply ? "new" : "old";
    return printReport("migrate", values, await toolbox.use((view) => migrate(view, chosen, goal, timeoutMs)));
  }
  const outcome =
    (await preflight(toolbox, values, chosen)) ?? (await toolbox.use((view) => planMigration(view, chosen)));
  return printReport("migrate", values, outcome);
}

/** One plan for each driver, as Stowage would see the cluster under its name. `undefined` if Stowage is installed. */
async function preflight(
  toolbox: Toolbox,
  flags: ToolFlags,
  chosen: readonly string[],
): Promise<{ view: ClusterView; result: Entry[] } | undefined> {
  const planned = await toolbox.plannedDeployments();
  const wanted = planned.filter(({ isChosen }) => isChosen);
  if (chosen.length > 0 && wanted.length > 1) return undefined;
  const outcomes = [];
  for (const { provisioner, namespace, backend } of wanted) {
    const others = planned.map((one) => one.backend).filter((other) => other !== backend);
    const { view, result } = await new Toolbox({ ...flags, provisioner, namespace }).use((one) =>
      planMigration(one, chosen, others),
    );
    const named = (entry: Entry): Entry => ({
      ...entry,
      group: `${provisioner}: ${entry.group}`,
      facts: { ...entry.facts, provisioner },
    });
    outcomes.push({ view, result: wanted.length > 1 ? result.map(named) : result });
  }
  return outcomes[0] && { view: outcomes[0].view, result: outcomes.flatMap(({ result }) => result) };
}
