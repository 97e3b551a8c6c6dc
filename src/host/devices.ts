import { readFile, realpath, stat, writeFile } from "node:fs/promises";
import { sleep } from "../base/async.ts";
import { Failure } from "../base/failure.ts";
import { formatQuantity } from "../base/quantity.ts";
import { run } from "./command.ts";
import { unlessMissing } from "./paths.ts";

export interface Device {
  path: string;
  /** `major:minor`. */
  number: string;
}

export interface Wait {
  waitMs: number;
  signal: AbortSignal;
}

export const POLL_MS = 100;

/** The block device that a path leads to, if it does. */
export async function deviceAt(path: string): Promise<Device | undefined> {
  const found = await stat(path, { bigint: true }).catch(unlessMissing);
  const real = await realpath(path).catch(unlessMissing);
  if (!found?.isBlockDevice() || !real) return undefined;
  const major = (found.rdev >> 8n) & 0xfffn;
  const minor = (found.rdev & 0xffn) | ((found.rdev >> 12n) & 0xfff00n);
  return { path: real, number: `${major}:${minor}` };
}

export async function sizeOf({ number }: Pick<Device, "number">): Promise<number> {
  return 512 * Number(await readFile(`/sys/dev/block/${number}/size`, "utf8"));
}

/** Resolves with the device's size once the guest sees at least `bytes`. */
export async function waitForSize(device: Device, bytes: number, { waitMs, signal }: Wait): Promise<number> {
  // A SCSI disk keeps its old size until it is asked again. Other kinds have no such file, and need no asking.
  const rescan = `/sys/dev/block/${device.number}/device/rescan`;
  for (const end = performance.now() + waitMs; ; await sleep(POLL_MS, signal)) {
    if (await stat(rescan).catch(unlessMissing)) await writeFile(rescan, "1");
    const size = await sizeOf(device);
    if (size >= bytes) return size;
    if (performance.now() < end) continue;
    throw new Failure("Busy", `${device.path} has ${formatQuantity(size)}, not yet ${formatQuantity(bytes)}`, {
      fix: "Check the disk's size on its back end. The call is safe to repeat.",
    });
  }
}

export async function isWriteProtected({ number }: Device): Promise<boolean> {
  return (await readFile(`/sys/dev/block/${number}/ro`, "utf8")).trim() === "1";
}

/** A read-only mount of a device file does not stop writes to the device; this does. */
export async function setWriteProtection(device: Device, isProtected: boolean): Promise<void> {
  const fix = "Check that the node plugin is privileged.";
  await run("blockdev", [isProtected ? "--setro" : "--setrw", device.path], { fix });
}
