import type { Command } from "commander";
import { formatQuantity } from "../base/quantity.ts";
import { excerpt } from "../base/text.ts";
import { ok, type Entry } from "../cluster/findings.ts";
import { keyOf } from "../kube/objects.ts";
import { provisionerOfClass } from "../operate/discovery.ts";
import { listVolumes, type Row } from "../operate/list/list.ts";
import { printReport } from "./report.ts";
import { addToolFlags, objectName, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const HELP = `Prints one row per volume, in every namespace unless -n names one. Deleted claims that can still be undeleted are listed too. It asks no back end.`;

interface Flags extends ToolFlags {
  class?: string;
  node?: string;
  headers: boolean;
}

const NONE = "<none>";

const COLUMNS: Record<string, (row: Row) => string | undefined> = {
  NAMESPACE: ({ namespace }) => namespace,
  CLAIM: ({ claim }) => claim,
  CLASS: (row) => row.class,
  SIZE: ({ bytes }) => formatQuantity(bytes),
  BACKEND: ({ backend }) => backend,
  ID: ({ volumeId }) => volumeId,
  NODE: ({ nodes }) => nodes.join(","),
  SNAPSHOTS: ({ snapshots }) => String(snapshots),
  PV: ({ pv }) => pv,
  STATE: ({ state }) => state,
};

export function define(command: Command): void {
  command
    .usage("[-n NAMESPACE] [--class CLASS] [--node NODE] [FLAGS]")
    .description(HELP)
    .option("--class <CLASS>", "only the volumes of this StorageClass")
    .option("--node <NODE>", "only the volumes that this node has")
    .option("-A, --all-namespaces", "the claims of every namespace, which is the default")
    .option("--no-headers", "leave out the first line");
  addToolFlags(command, "only the claims of this namespace");
}

export async function main(command: Command): Promise<number> {
  const flags = command.opts<Flags & { allNamespaces?: boolean }>();
  const [namespace, className, node] = [flags.allNamespaces ? undefined : flags.namespace, flags.class, flags.node].map(
    (typed) => (typed === undefined ? undefined : objectName(typed)),
  );
  const toolbox = new Toolbox(flags);
  toolbox.takeNamespaceFlag();
  const { view, result: rows } = await toolbox.use(
    async (loaded) => listVolumes(loaded, { namespace, className, node }),
    () => provisionerOfClass(toolbox.client, className),
  );
  if (flags.output === "json") return printReport("list", flags, { view, result: rows.map(entryOf) });
  if (rows.length === 0) console.error(`No volumes of ${view.names.provisioner} found.`);
  else
    console.log(
      table(rows)
        .slice(flags.headers ? 0 : 1)
        .join("\n"),
    );
  return 0;
}

function entryOf({ namespace, claim, nodes, ...row }: Row): Entry {
  const facts = { ...row, claim: claim && keyOf({ namespace, name: claim }), nodes: nodes.join(",") };
  return { group: "Volumes", subject: row.pv, code: "volume", ...ok(row.state), facts };
}

function table(rows: readonly Row[]): string[] {
  const columns = Object.entries(COLUMNS).map(([title, cellOf]) => {
    const cells = [title, ...rows.map((row) => excerpt(cellOf(row) || NONE))];
    const width = cells.reduce((widest, { length }) => Math.max(widest, length), 0);
    return cells.map((cell) => cell.padEnd(width));
  });
  return Array.from({ length: rows.length + 1 }, (_, line) =>
    columns
      .map((cells) => cells[line])
      .join("   ")
      .trimEnd(),
  );
}
