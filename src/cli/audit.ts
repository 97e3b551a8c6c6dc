import type { Command } from "commander";
import { invalid } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { acceptVolumes } from "../operate/audit/accept.ts";
import { audit } from "../operate/audit/audit.ts";
import { removeVolumes } from "../operate/audit/remove.ts";
import { takeBack, type TakeBack } from "../operate/audit/take-back.ts";
import { count, ok, type Entry } from "../cluster/findings.ts";
import { printReport } from "./report.ts";
import { addToolFlags, choice, claimKey, objectName, repeated, VOLUME_MODES, type ToolFlags } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";

const USAGE = `[--all] [FLAGS]
       stowage audit --remove ID[,ID]... [FLAGS]
       stowage audit --accept PV[,PV]... | --accept-tag TAG [FLAGS]
       stowage audit --take-back ID --claim NAMESPACE/CLAIM [FLAGS] | kubectl create -f -`;

interface Flags extends ToolFlags {
  all?: boolean;
  remove?: string[];
  accept?: string[];
  acceptTag?: string[];
  takeBack?: string;
  claim?: string;
  class?: string;
  volumeMode?: string;
}

const SUMMARIES: Record<string, string> = {
  ours: "with a PV of ours",
  "other-pv": "with a PV that is not ours",
  "other-deployment": "made by another deployment, or in another cluster",
  unknown: "not made by Stowage",
};

export function define(command: Command): void {
  command
    .usage(USAGE)
    .description("Compares each back end with the cluster. Only --remove, --accept and --accept-tag change anything.")
    .option("--all", "list the volumes that need no attention too")
    .option(
      "--remove <ID>",
      "destroy a volume of ours that nothing refers to, or delete its orphaned CHAP Secret",
      repeated,
    )
    .option(
      "--accept <PV>",
      "let this cluster destroy the volume of a restored PV, at once if the PV is Released",
      repeated,
    )
    .option(
      "--accept-tag <TAG>",
      "make this cluster the owner of all volumes and snapshots that the cluster with this owner tag made",
      repeated,
    )
    .option("--take-back <ID>", "print a PV, with policy Retain, for a volume that has none; see also stowage import")
    .option("--claim <NAMESPACE/NAME>", "the claim that the PV is reserved for")
    .option("--class <NAME>", "the PV's class (the claim's, or the one that names the back end)")
    .addOption(choice("--volume-mode <MODE>", "the PV's volume mode, if its claim does not exist yet", VOLUME_MODES));
  addToolFlags(command);
}

export async function main(command: Command): Promise<number> {
  const values = command.opts<Flags>();
  const { remove, takeBack: id, claim, class: className, volumeMode: mode } = values;
  const acceptance = { names: listed(values.accept), tags: listed(values.acceptTag) };
  const isAccepting = (values.accept ?? values.acceptTag) !== undefined;
  if (isAccepting && (remove ?? id) !== undefined) {
    throw invalid(
      "--accept is for volumes with a PV, and --remove and --take-back for those without",
      "Give one of them.",
    );
  }
  if (id !== undefined) {
    if (remove) throw invalid("--remove and --take-back are opposites", "Give one of them.");
    const wanted = { id: volumeId(id), claim: claim && claimKey(claim), className: className && objectName(className) };
    return printVolume(values, { ...wanted, volumeMode: mode });
  }
  if ((claim ?? className ?? mode) !== undefined) {
    throw invalid("--claim, --class and --volume-mode describe the PV of --take-back", "Add --take-back ID.");
  }
  const ids = remove && listed(remove).map(volumeId);
  const outcome = await new Toolbox(values).use((view) => {
    if (isAccepting) return acceptVolumes(view, acceptance);
    return ids ? removeVolumes(view, ids) : audit(view);
  });
  return printReport("audit", values, outcome, values.all ? outcome.result : summarized(outcome.result));
}

async function printVolume(flags: ToolFlags, wanted: TakeBack): Promise<number> {
  const { result } = await new Toolbox(flags).use((view) => takeBack(view, wanted));
  if (result.warning) console.error(result.warning);
  console.log(JSON.stringify(result.pv, undefined, 2));
  return 0;
}

function listed(lists: readonly string[] = []): string[] {
  return [...new Set(lists.flatMap((list) => objectName(list).split(/[\s,]+/)))];
}

function volumeId(typed: string): string {
  const id = objectName(typed);
  if (/^[a-z0-9][-\w]{0,127}$/.test(id)) return id;
  throw invalid(`"${excerpt(typed, 80)}" is not a volume id`, "Take the id from stowage audit.");
}

/** One line for all the volumes of a kind that needs no attention. */
function summarized(entries: readonly Entry[]): Entry[] {
  const totals = [...new Set(entries.map(({ group }) => group))].flatMap((group) =>
    Object.entries(SUMMARIES).flatMap(([code, summary]) => {
      const amount = entries.filter((entry) => entry.group === group && entry.code === code).length;
      return amount > 0
        ? [{ group, code, subject: count(amount, "volume"), ...ok(`${summary} (--all lists them)`) }]
        : [];
    }),
  );
  return [...totals, ...entries.filter(({ code }) => !Object.hasOwn(SUMMARIES, code))];
}
