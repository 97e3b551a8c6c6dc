// The INI dialect of Go's gcfg, in which cloud.conf and csi-vsphere.conf are written.
import { Failure } from "../../base/failure.ts";

const MOST_CHARACTERS = 2 ** 18;
const HEADER = /^\[\s*([\w.-]+)(?:\s*"((?:[^"\\]|\\.)*)"|\s+([^\s"\]]+))?\s*\]\s*(?:[#;].*)?$/;
const ASSIGNMENT = /^([a-z][\w.-]*)\s*(?:=\s*(.*)|[#;].*)?$/i;
/** A quoted run, an escaped quote, or plain text up to either or a comment. */
const PIECE = /"((?:[^"\\]|\\.)*)"|\\"|(?:[^"#;\\]|\\(?!"))+/gy;
const ESCAPES: Readonly<Record<string, string>> = { n: "\n", t: "\t", '"': '"', "\\": "\\" };

export interface Section {
  /** In lower case. */
  name: string;
  /** The quoted part of `[VirtualCenter "host"]`, as typed; empty if there is none. */
  subsection: string;
  /** By key, in lower case. The last of a repeated key counts, and a key with no `=` is "true". */
  values: Map<string, string>;
}

/** A repeated section is merged with the first. `file` names the text in messages, which never quote a line of it. */
export function readGcfg(text: string, file: string): Section[] {
  const refusal = (problem: string, fix: string): Failure => new Failure("Credentials", `${file} ${problem}`, { fix });
  if (text.length > MOST_CHARACTERS) throw refusal("is longer than 256 KiB", "Store only the configuration file.");
  const sections = new Map<string, Section>();
  let current: Section | undefined;

  const lines = text.split(/\r\n?|\n/);
  for (let index = 0; index < lines.length; index++) {
    const where = `on line ${index + 1}`;
    let line = lines[index]?.trim() ?? "";
    if (/^([#;]|$)/.test(line)) continue;

    const [, name, quoted, bare] = HEADER.exec(line) ?? [];
    if (name) {
      const section = { name: name.toLowerCase(), subsection: unescape(quoted ?? bare ?? ""), values: new Map() };
      const key = `${section.name} ${section.subsection}`;
      sections.set(key, (current = sections.get(key) ?? section));
      continue;
    }
    while (line.endsWith("\\") && !/[#;]/.test(line) && index + 1 < lines.length) {
      line = line.slice(0, -1) + lines[++index]?.trimEnd();
    }
    const [, key, typed] = ASSIGNMENT.exec(line) ?? [];
    if (!key || !current) {
      throw refusal(
        `has ${key ? "a setting before any [section]" : "neither a [section] nor key = value"} ${where}`,
        "Store the file's own text, which starts with [Global]: not its name, not YAML, and not encoded twice.",
      );
    }
    const value = typed === undefined ? "true" : readValue(typed);
    if (value === undefined) {
      throw refusal(`has a quote that is not closed ${where}`, 'Within quotes, write \\" for " and \\\\ for \\.');
    }
    current.values.set(key.toLowerCase(), value);
  }
  return [...sections.values()];
}

function readValue(typed: string): string | undefined {
  const pieces = [...typed.matchAll(PIECE)];
  if (typed[pieces.reduce((length, [piece]) => length + piece.length, 0)] === '"') return undefined;
  return pieces
    .map(([piece, quoted], index) => {
      if (quoted !== undefined) return unescape(quoted);
      if (piece === '\\"') return '"';
      return index === pieces.length - 1 ? piece.trimEnd() : piece;
    })
    .join("");
}

/** gcfg refuses any other escape. Here it stays as typed, since DOMAIN\user can mean nothing else. */
function unescape(quoted: string): string {
  return quoted.replace(/\\(.)/g, (escape, character: string) => ESCAPES[character] ?? escape);
}
