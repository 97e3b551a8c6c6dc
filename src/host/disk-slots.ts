// How many disks a VM can have. The node plugin has no login, so it asks the hardware.
import { realpath } from "node:fs/promises";
import { join } from "node:path";
import { listFolder } from "./paths.ts";
import { readAttribute } from "./sysfs.ts";

/** Four SCSI controllers of 15 disks. */
const VMWARE = 60;
/** Each virtio disk takes one of the PCI slots that a usual guest has free. */
const VIRTIO_BLOCK = 26;
/** One virtio-scsi controller, as libvirt addresses it. */
const VIRTIO_SCSI = 256;
/** QEMU's two kinds of PCI Express root port, by vendor and device. */
const ROOT_PORTS = ["0x1b36 0x000c", "0x8086 0x3420"];
const PCI_ADDRESS = /^[\da-f]{4}:[\da-f]{2}:[\da-f]{2}\.\d$/;

export interface DiskSlots {
  total: number;
  /** The kernel's names of the disks that are in them, the boot disk included. */
  disks: string[];
}

/** `undefined` for hardware that has no known limit. */
export async function diskSlots(sys = "/sys"): Promise<DiskSlots | undefined> {
  const identity = await attributesOf(join(sys, "class/dmi/id"), "sys_vendor", "product_name");
  if (/vmware/i.test(identity)) return { total: VMWARE, disks: await scsiDisks(sys) };
  if (!/openstack/i.test(identity)) return undefined;
  // Nova puts a volume on the bus of the boot disk.
  const disks = (await listFolder(join(sys, "block"))).filter((name) => name.startsWith("vd"));
  if (!disks.includes("vda")) return { total: VIRTIO_SCSI, disks: await scsiDisks(sys) };
  // On the q35 machine type each disk needs a root port, and Nova leaves only one or two spare by default.
  const ports = await rootPorts(join(sys, "bus/pci/devices"));
  return { total: ports.length > 0 ? disks.length + ports.filter(({ isFree }) => isFree).length : VIRTIO_BLOCK, disks };
}

async function attributesOf(folder: string, ...names: string[]): Promise<string> {
  return (await Promise.all(names.map((name) => readAttribute(join(folder, name))))).join(" ");
}

/** Disks that come over iSCSI or a SATA controller take none of the slots. */
async function scsiDisks(sys: string): Promise<string[]> {
  const names = (await listFolder(join(sys, "block"))).filter((name) => name.startsWith("sd"));
  const places = await Promise.all(names.map((name) => realpath(join(sys, "block", name)).catch(() => undefined)));
  return names.filter((_, index) => places[index] && !/\/(session|ata)\d+\//.test(places[index]));
}

async function rootPorts(devices: string): Promise<{ isFree: boolean }[]> {
  const ports = [];
  for (const folder of (await listFolder(devices)).map((name) => join(devices, name))) {
    if (!ROOT_PORTS.includes(await attributesOf(folder, "vendor", "device"))) continue;
    ports.push({ isFree: !(await listFolder(folder)).some((name) => PCI_ADDRESS.test(name)) });
  }
  return ports;
}
