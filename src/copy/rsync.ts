// One run of rsync, which pulls from the sending pod.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { Failure } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import type { Peer } from "./tunnel.ts";

export const FILES = [
  "--archive",
  "--hard-links",
  "--acls",
  "--xattrs",
  "--sparse",
  "--numeric-ids",
  "--delete",
  // A temporary copy of a large file might not fit.
  "--inplace",
  // Kubelet sets the first of these for each pod, and the others belong to the file system itself.
  ...["security.selinux", "system.*", "trusted.*"].map((name) => `--filter=-x ${name}`),
];
export const DEVICE = ["--copy-devices", "--write-devices", "--ignore-times", "--block-size=131072"];

/** The exit codes for files that changed or vanished while they were read. */
const INCOMPLETE = [23, 24];
const NAMES_SHOWN = 3;
const MOST_ERROR_CHARACTERS = 65_536;

export interface Changes {
  count: number;
  /** The first few, as rsync lists them. */
  examples: string[];
}

export interface RsyncOptions {
  /** The workload still runs, so a file may change under rsync's hands. */
  isLive?: boolean;
  onBytes?(bytes: number): void;
}

/** With `--itemize-changes`, it resolves with what differed. */
export async function rsync(
  { host, port }: Peer,
  path: string,
  flags: readonly string[],
  { isLive, onBytes }: RsyncOptions = {},
): Promise<Changes> {
  const shell = `"${process.execPath}" "${process.argv[1]}" copy connect --host ${host} --port ${port} --`;
  const child = spawn("rsync", [...flags, "--info=progress2", "--no-human-readable", "-e", shell, "sender:.", path], {
    stdio: ["ignore", "pipe", "pipe"],
  });
  const changes: Changes = { count: 0, examples: [] };
  createInterface({ input: child.stdout }).on("line", (line) => {
    const bytes = /^\s*(\d+)\s+\d+%/.exec(line)?.[1];
    if (bytes) onBytes?.(Number(bytes));
    else if (line && changes.count++ < NAMES_SHOWN) changes.examples.push(line.slice(12));
  });
  let errors = "";
  createInterface({ input: child.stderr }).on("line", (line) => {
    if (errors.length < MOST_ERROR_CHARACTERS && !line.startsWith("file has vanished")) errors += `${line}\n`;
  });
  const [code] = await once(child, "close");
  const failure = code === 0 ? undefined : lastingFailure(errors);
  if (failure) throw failure;
  if (code === 0 || (isLive && INCOMPLETE.includes(code as number))) return changes;
  throw new Failure("Unreachable", `rsync ended with code ${code}: ${excerpt(errors)}`, {
    fix: "Check both volumes, and the network between the two pods.",
  });
}

/** A failure that another run would meet too. */
function lastingFailure(errors: string): Failure | undefined {
  const lineWith = (pattern: RegExp): string => excerpt(errors.split("\n").find((line) => pattern.test(line)) ?? "");
  const full = lineWith(/No space left on device|Disk quota exceeded/);
  if (full) return new Failure("NoSpace", `the new volume is full: ${full}`, { fix: "Move it with a larger --size." });
  const refused = lineWith(/not supported|not permitted|Permission denied|Read-only file system|name too long/);
  if (!refused) return undefined;
  return new Failure("Refused", `a file cannot be copied exactly: ${refused}`, {
    fix: "Both volumes have to give root full access, and the new one has to keep owners, ACLs and extended attributes. A Gluster class needs the mount option acl for ACLs.",
  });
}
