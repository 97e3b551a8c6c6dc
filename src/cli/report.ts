// Prints a tool's results, for people or as JSON.
import { styleText } from "node:util";
import { groupBy } from "../base/collections.ts";
import { excerpt } from "../base/text.ts";
import { count, type Entry, type Status } from "../cluster/findings.ts";
import type { ClusterView } from "../cluster/view.ts";
import type { ToolFlags } from "./tool-flags.ts";

const LONGEST_TEXT = 4_000;
const WIDEST_SUBJECT = 24;
const CLASS_GROUP = "StorageClass ";
/** The version of the --json shape. Fields may be added without raising it. */
const JSON_FORMAT = 1;

const MARKS: Record<Status, [label: string, colour: Parameters<typeof styleText>[0]]> = {
  ok: ["ok  ", "green"],
  note: ["note", "cyan"],
  problem: ["FAIL", "red"],
  unchecked: ["skip", "yellow"],
};

/** Names and messages come from tenants and servers, so they must not reach the terminal as control codes. */
const plain = (text: string): string => excerpt(text, LONGEST_TEXT);

/** The groups with a problem come first, and within a group its problems. */
export function problemsFirst(entries: readonly Entry[]): Entry[] {
  return entries.toSorted((a, b) => Number(b.status === "problem") - Number(a.status === "problem"));
}

/** A check with the same result in several classes stands once, under all their names. */
export function sharedOnce(entries: readonly Entry[]): Entry[] {
  const isOfClass = ({ group }: Entry): boolean => group.startsWith(CLASS_GROUP);
  const alike = groupBy(entries, (entry) => (isOfClass(entry) ? JSON.stringify({ ...entry, group: "" }) : entry));
  return [...alike.values()].flatMap((same) => {
    const classes = same.map(({ group }) => group.slice(CLASS_GROUP.length));
    return same
      .slice(0, 1)
      .map((one) => (same.length > 1 ? { ...one, group: `StorageClasses ${classes.join(", ")}` } : one));
  });
}

function renderEntries(entries: readonly Entry[]): string[] {
  return [...new Set(entries.map(({ group }) => group))].flatMap((group) => {
    const members = entries.filter((entry) => entry.group === group);
    const width = members.reduce(
      (most, { subject: { length } }) => (length > WIDEST_SUBJECT ? most : Math.max(most, length)),
      0,
    );
    return ["", styleText("bold", plain(group)), ...members.flatMap((entry) => renderEntry(entry, width))];
  });
}

/** Lines are never wrapped, since a fix is often a command to paste. */
function renderEntry({ status, code, subject, detail, fix }: Entry, width: number): string[] {
  const [label, colour] = MARKS[status];
  const head = `  ${styleText(colour, label)}  ${plain(subject).padEnd(width)}`;
  const indent = " ".repeat(label.length + width + 6);
  const lines = subject.length > width ? [head, indent + plain(detail)] : [`${head}  ${plain(detail)}`];
  return fix
    ? [
        ...lines,
        `${indent}${styleText("bold", status === "problem" ? "Fix:" : code === "step" ? "Run:" : "Tip:")} ${plain(fix)}`,
      ]
    : lines;
}

function renderTotals(entries: readonly Entry[]): string {
  const total = (wanted: Status): number => entries.filter(({ status }) => status === wanted).length;
  const skipped = total("unchecked") > 0 ? ` ${count(total("unchecked"), "check")} could not be made.` : "";
  return (total("problem") > 0 ? `${count(total("problem"), "problem")} found.` : "No problem found.") + skipped;
}

/** Prints the report, and returns the exit code. `shown` is what people get to read in place of the entries. */
export function printReport(
  command: string,
  { output }: ToolFlags,
  { view: { names, namespace }, result: entries }: { view: ClusterView; result: readonly Entry[] },
  shown = entries,
): number {
  const ok = entries.every(({ status }) => status !== "problem");
  const report = { format: JSON_FORMAT, command, provisioner: names.provisioner, namespace, ok, entries };
  const heading = `Stowage ${excerpt(names.provisioner)} in namespace ${namespace}`;
  console.log(
    output === "json"
      ? JSON.stringify(report, undefined, 2)
      : [heading, ...renderEntries(shown), "", renderTotals(entries)].join("\n"),
  );
  return ok ? 0 : 1;
}
