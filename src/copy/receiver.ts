// The pod that has the new volume. Its first container makes the first pass, and its second the last.
import { readdir, readFile } from "node:fs/promises";
import * as z from "zod/mini";
import { sleep } from "../base/async.ts";
import { Failure, messageOf } from "../base/failure.ts";
import { parseJson } from "../base/json.ts";
import { Orders, type Progress } from "./orders.ts";
import { DEVICE, FILES, rsync, type Changes } from "./rsync.ts";
import { ask, type Peer } from "./tunnel.ts";
import { bytesOf, hashOf, isAllZeros, isRaw, run } from "./volume.ts";

/** The sending pod may not listen yet, and a NetworkPolicy takes a while to reach the nodes. */
const CONTACT_MS = 60_000;
/** After a round this quick, another would not shorten the last pass. */
const QUICK_ROUND_MS = 2_000;
/** Times are copied to the nanosecond, but checked to the second, since not every file system keeps more. */
const QUICK = ["--modify-window=-1"];
const CHECK = ["--itemize-changes", "--checksum"];

interface Pass {
  peer: Peer;
  path: string;
  raw: boolean;
  /** The size of the old volume's data. */
  bytes: number;
  report(progress: Progress): void;
}

export async function receive(
  pass: Orders["pass"],
  { path, ordersFile, key, report }: { path: string; ordersFile: string; key: string; report: Pass["report"] },
): Promise<void> {
  report({ doing: "waiting" });
  const { host, port, mode, mustBeEmpty } = await awaitOrders(ordersFile, pass);
  const peer = { host, port, key };
  const job = { peer, path, raw: await isRaw(path), bytes: await contact(peer), report };
  if (mode === "compare") return compare(job, pass);
  if (job.raw && job.bytes > (await bytesOf(path)))
    throw new Failure("NoSpace", "the new raw volume is smaller than the old one", { fix: "Use a larger --size." });
  if (pass === "last") return job.raw ? lastDevicePass(job) : lastFilePass(job);
  if (mustBeEmpty) await requireEmpty(job);
  return firstPass(job);
}

async function awaitOrders(file: string, pass: Orders["pass"]): Promise<Orders> {
  for (; ; await sleep(50)) {
    const orders = parseJson(Orders, await readFile(file, "utf8"));
    if (orders && (pass === "first" || orders.pass === "last")) return orders;
  }
}

async function contact(peer: Peer): Promise<number> {
  for (const end = performance.now() + CONTACT_MS; ; await sleep(200)) {
    try {
      return z.number().parse(await ask(peer, "/size", AbortSignal.timeout(5_000)));
    } catch (error) {
      if (performance.now() < end) continue;
      throw new Failure("Unreachable", `cannot reach the sending pod at ${peer.host}: ${messageOf(error)}`, {
        fix: `Check the pod network between the two nodes, and that no policy of the cluster blocks port ${peer.port}.`,
      });
    }
  }
}

async function requireEmpty({ path, raw }: Pass): Promise<void> {
  if (raw ? await isAllZeros(path) : (await readdir(path)).every((name) => name === "lost+found")) return;
  throw new Failure("Refused", "Kubernetes chose an existing volume as the new one, and it is not empty", {
    fix: "Nothing was written to it. Offer an empty PV in that class, or use a class that makes new volumes.",
  });
}

/** Each round copies what has changed during the one before, for as long as that pays. */
async function firstPass(job: Pass): Promise<void> {
  for (let before = Infinity; ;) {
    const began = performance.now();
    await copy(job, before === Infinity ? "copying" : "catching up", QUICK, true);
    const took = performance.now() - began;
    // A round on a device reads all of it, however little has changed.
    if (job.raw || took < QUICK_ROUND_MS || took > before / 2) break;
    before = took;
  }
  await flush(job);
}

async function lastFilePass(job: Pass): Promise<void> {
  // Two names of one file here may be two files there by now, and a write in place would change both.
  await run("find", [job.path, "-xdev", "!", "-type", "d", "-links", "+1", "-delete"]);
  await copy(job, "copying the rest", QUICK);
  // Only the content shows a write that has kept the file's size and time. A run that finds none is also the check.
  const [{ count }] = await Promise.all([copy(job, "comparing every file", CHECK), flush(job)]);
  if (count === 0) return;
  await copy(job, "copying the rest", QUICK);
  const [changes] = await Promise.all([copy(job, "comparing again", [...CHECK, "--dry-run"]), flush(job)]);
  if (changes.count > 0) throw differs(`the copy differs from the original in ${describe(changes)}`);
}

async function lastDevicePass(job: Pass): Promise<void> {
  await copy(job, "copying the rest", []);
  await flush(job);
  if (!(await isSameDevice(job))) throw differs("the copy differs from the original");
}

async function compare(job: Pass, pass: Orders["pass"]): Promise<void> {
  if (job.raw) {
    if (pass === "first" || (await isSameDevice(job))) return;
    throw differs("the volumes differ");
  }
  const flags = pass === "first" ? ["--itemize-changes"] : CHECK;
  const changes = await copy(job, "comparing", [...flags, "--dry-run"], pass === "first");
  if (changes.count > 0) throw differs(`the volumes differ in ${describe(changes)}`);
}

async function isSameDevice({ peer, path, bytes, report }: Pass): Promise<boolean> {
  report({ doing: "comparing every block" });
  const [theirs, ours] = await Promise.all([ask(peer, "/hash"), hashOf(path, bytes)]);
  return theirs === ours;
}

function copy(job: Pass, doing: string, flags: readonly string[], isLive = false): Promise<Changes> {
  const began = performance.now();
  let reportedAt = began;
  const onBytes = (bytes: number): void => {
    if (performance.now() - reportedAt < 1_000 || bytes === 0) return;
    reportedAt = performance.now();
    const bytesPerSecond = (bytes / (reportedAt - began)) * 1_000;
    const isWhole = (job.raw || doing === "copying") && bytes < job.bytes;
    job.report({
      doing,
      bytes,
      bytesPerSecond,
      secondsLeft: isWhole ? (job.bytes - bytes) / bytesPerSecond : undefined,
    });
  };
  job.report({ doing });
  return rsync(job.peer, job.path, [...(job.raw ? DEVICE : FILES), ...flags], { isLive, onBytes });
}

/** A volume that is thin, or on a server, may say only now that it is full. */
async function flush({ path, raw }: Pass): Promise<void> {
  await run("sync", raw ? [path] : ["--file-system", path]).catch((error: unknown) => {
    throw new Failure("Refused", `the new volume has not stored the copy: ${messageOf(error)}`, {
      fix: "Check the room and the health of its storage.",
    });
  });
}

function describe({ count, examples }: Changes): string {
  return `${examples.join(", ")}${count > examples.length ? ` and ${count - examples.length} more` : ""}`;
}

function differs(message: string): Failure {
  return new Failure("Conflict", message, {
    fix: "Check that nothing outside the cluster writes to the old volume, and that the new one keeps owners, modes and times.",
  });
}
