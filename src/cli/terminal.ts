// How the operator's tools look: results on stdout, progress on stderr.
import { styleText } from "node:util";
import { excerpt } from "../base/text.ts";
import { count, type Entry, type Status } from "../operate/report.ts";

const LONGEST_TEXT = 4_000;
const WIDEST_SUBJECT = 24;
/** Where stderr is a log, work that is quick leaves no line, and long work one this often. */
const LOG_PERIOD_MS = 2_000;

const MARKS: Record<Status, [label: string, colour: Parameters<typeof styleText>[0]]> = {
  ok: ["ok  ", "green"],
  note: ["note", "cyan"],
  problem: ["FAIL", "red"],
  unchecked: ["skip", "yellow"],
};

/** Names and messages come from tenants and servers, so they must not reach the terminal as control codes. */
const plain = (text: string): string => excerpt(text, LONGEST_TEXT);

export function renderEntries(entries: readonly Entry[]): string[] {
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
function renderEntry({ status, subject, detail, fix }: Entry, width: number): string[] {
  const [label, colour] = MARKS[status];
  const head = `  ${styleText(colour, label)}  ${plain(subject).padEnd(width)}`;
  const indent = " ".repeat(label.length + width + 6);
  const lines = subject.length > width ? [head, indent + plain(detail)] : [`${head}  ${plain(detail)}`];
  return fix
    ? [...lines, `${indent}${styleText("bold", status === "problem" ? "Fix:" : "Tip:")} ${plain(fix)}`]
    : lines;
}

export function renderTotals(entries: readonly Entry[]): string {
  const total = (wanted: Status): number => entries.filter(({ status }) => status === wanted).length;
  const skipped = total("unchecked") > 0 ? ` ${count(total("unchecked"), "check")} could not be made.` : "";
  return (total("problem") > 0 ? `${count(total("problem"), "problem")} found.` : "No problem found.") + skipped;
}

export class Progress {
  #message = "";
  #logged = "";
  readonly #timer = process.stderr.isTTY ? undefined : setInterval(() => this.#log(), LOG_PERIOD_MS).unref();

  readonly show = (message: string): void => {
    this.#message = excerpt(message, process.stderr.isTTY ? (process.stderr.columns || 80) - 1 : LONGEST_TEXT);
    if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${this.#message}`);
  };

  end(): void {
    clearInterval(this.#timer);
    this.show("");
  }

  #log(): void {
    if (this.#message !== this.#logged) console.error((this.#logged = this.#message));
  }
}
