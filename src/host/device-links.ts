// Finds a disk among udev's links, by what the disk itself reports. A device path from an API is only ever a guess.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { sleep } from "../base/async.ts";
import { Failure } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { deviceAt, POLL_MS, type Device, type Wait } from "./devices.ts";
import { unlessMissing } from "./paths.ts";

export interface DiskIdentity {
  /** Hypervisors give it to the guest as the disk's serial, or as its WWN. */
  volumeId: string;
  /** For a disk whose WWN is not its volume's id. Then nothing else counts. */
  wwn?: string;
}

interface Link {
  name: string;
  /** The serial or the WWN, in lower case. */
  value: string;
  device: Device;
}

/** The virtio bus, and older hosts on any bus, cut a disk's serial to this length. */
const SHORT_SERIAL = 20;
const SERIAL_LINK = /^(?:virtio-|scsi-[0S]QEMU_QEMU_HARDDISK_)(?!.*-part\d+$)(.+)$/;
const WWN_LINK = /^wwn-0x([\da-f]+)$/i;

async function linksIn(folder: string, form: RegExp, isWanted: (value: string) => boolean): Promise<Link[]> {
  const links = [];
  for (const name of (await readdir(folder).catch(unlessMissing)) ?? []) {
    const value = form.exec(name)?.[1]?.toLowerCase();
    const device = value && isWanted(value) ? await deviceAt(join(folder, name)) : undefined;
    if (value && device) links.push({ name, value, device });
  }
  return links;
}

function isSerialOf(volumeId: string, serial: string): boolean {
  return [volumeId, volumeId.slice(0, SHORT_SERIAL)].some((form) => form.toLowerCase() === serial);
}

async function serialLinks(folder: string, volumeId: string): Promise<Link[]> {
  const short = volumeId.slice(0, SHORT_SERIAL).toLowerCase();
  const links = await linksIn(folder, SERIAL_LINK, (serial) => serial.startsWith(short));
  const others = links.filter(({ value }) => !isSerialOf(volumeId, value));
  return links.filter(({ device }) => !others.some((other) => other.device.number === device.number));
}

function wwnLinks(folder: string, typed: string): Promise<Link[]> {
  const wanted = typed.toLowerCase().replace(/^0x|[-\s]/g, "");
  return linksIn(folder, WWN_LINK, (wwn) => wwn === wanted);
}

/** The one device that udev links to this disk. */
export async function findDevice(folder: string, { volumeId, wwn }: DiskIdentity): Promise<Device | undefined> {
  const links = [...(wwn ? [] : await serialLinks(folder, volumeId)), ...(await wwnLinks(folder, wwn ?? volumeId))];
  if (new Set(links.map(({ device }) => device.number)).size <= 1) return links[0]?.device;
  const listed = links.map(({ name, device }) => `${name} is ${device.path}`).join(", ");
  throw new Failure("Refused", `more than one device answers to disk ${excerpt(volumeId, 80)}: ${listed}`, {
    fix: `Run "udevadm trigger" on the node to renew ${folder}, or detach the disk whose id starts the same.`,
  });
}

export async function waitForDevice(folder: string, disk: DiskIdentity, { waitMs, signal }: Wait): Promise<Device> {
  for (const end = performance.now() + waitMs; ; await sleep(POLL_MS, signal)) {
    const device = await findDevice(folder, disk);
    if (device) return device;
    if (performance.now() < end) continue;
    const sought = `${disk.wwn ? "WWN" : "serial"} ${excerpt(disk.wwn ?? disk.volumeId, 80)}`;
    const setting = disk.wwn ? " that the VM has disk.EnableUUID set to TRUE," : "";
    throw new Failure("NotFound", `no device in ${folder} has the ${sought}`, {
      fix: `Check that the disk is attached to this VM and active,${setting} and that the node plugin sees the host's /dev.`,
    });
  }
}

/** Whether any disk's serial or WWN leads to the device with this number. */
export async function isLinked(folder: string, number: string): Promise<boolean> {
  const links = await Promise.all([SERIAL_LINK, WWN_LINK].map((form) => linksIn(folder, form, () => true)));
  return links.flat().some(({ device }) => device.number === number);
}

/**
 * Whether the links prove that a device is not this volume's. No link at all proves nothing: udev may be renewing
 * it, or the disk may go by a WWN that the caller was not told.
 */
export async function isAnotherDisk(folder: string, volumeId: string, device: Device): Promise<boolean> {
  const linked = await findDevice(folder, { volumeId });
  if (linked) return linked.number !== device.number;
  const foreign = await linksIn(folder, SERIAL_LINK, (serial) => !isSerialOf(volumeId, serial));
  return foreign.some((link) => link.device.number === device.number);
}
