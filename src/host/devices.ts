import { readdir, readFile, realpath, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { sleep } from "../base/async.ts";
import { Failure } from "../base/failure.ts";
import { formatQuantity } from "../base/quantity.ts";
import { excerpt } from "../base/text.ts";
import { run } from "./command.ts";
import { unlessMissing } from "./paths.ts";

export interface Device {
  path: string;
  /** `major:minor`. */
  number: string;
}

interface Wait {
  waitMs: number;
  signal: AbortSignal;
}

/** The virtio bus, and older hosts on any bus, cut a disk's serial to this length. */
const SHORT_SERIAL = 20;
const SERIAL_LINK = /^(?:virtio-|scsi-[0S]QEMU_QEMU_HARDDISK_)(?!.*-part\d+$)(.+)$/;
const POLL_MS = 100;

/** The block device that a path leads to, if it does. */
export async function deviceAt(path: string): Promise<Device | undefined> {
  const found = await stat(path, { bigint: true }).catch(unlessMissing);
  const real = await realpath(path).catch(unlessMissing);
  if (!found?.isBlockDevice() || !real) return undefined;
  const major = (found.rdev >> 8n) & 0xfffn;
  const minor = (found.rdev & 0xffn) | ((found.rdev >> 12n) & 0xfff00n);
  return { path: real, number: `${major}:${minor}` };
}

async function linksLike(folder: string, short: string): Promise<{ name: string; serial: string; device: Device }[]> {
  const links = [];
  for (const name of (await readdir(folder).catch(unlessMissing)) ?? []) {
    const serial = SERIAL_LINK.exec(name)?.[1]?.toLowerCase();
    const device = serial?.startsWith(short) ? await deviceAt(join(folder, name)) : undefined;
    if (serial && device) links.push({ name, serial, device });
  }
  return links;
}

/** The one device that udev links to this serial, in its full or short form. */
export async function findDevice(folder: string, serial: string): Promise<Device | undefined> {
  const full = serial.toLowerCase();
  const short = full.slice(0, SHORT_SERIAL);
  const links = await linksLike(folder, short);
  const others = links.filter((link) => link.serial !== full && link.serial !== short);
  const ours = links.filter(({ device }) => !others.some((other) => other.device.number === device.number));
  if (new Set(ours.map(({ device }) => device.number)).size <= 1) return ours[0]?.device;
  const listed = ours.map(({ name, device }) => `${name} is ${device.path}`).join(", ");
  throw new Failure("Refused", `more than one device answers to disk ${full}: ${listed}`, {
    fix: `Run "udevadm trigger" on the node to renew ${folder}, or detach the disk whose id starts the same.`,
  });
}

export async function waitForDevice(folder: string, serial: string, { waitMs, signal }: Wait): Promise<Device> {
  for (const end = performance.now() + waitMs; ; await sleep(POLL_MS, signal)) {
    const device = await findDevice(folder, serial);
    if (device) return device;
    if (performance.now() < end) continue;
    throw new Failure("NotFound", `no device in ${folder} has the serial ${excerpt(serial, 80)}`, {
      fix: "Check that the disk is attached to this VM and active, and that the node plugin sees the host's /dev.",
    });
  }
}

export async function sizeOf({ number }: Device): Promise<number> {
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
      fix: "Check the disk's size in the engine. The call is safe to repeat.",
    });
  }
}

/** A read-only mount of a device file does not stop writes to the device; this does. */
export async function setWriteProtection(device: Device, isProtected: boolean): Promise<void> {
  const fix = "Check that the node plugin is privileged.";
  await run("blockdev", [isProtected ? "--setro" : "--setrw", device.path], { fix });
}
