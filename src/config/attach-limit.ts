// How many disks a VM can take besides the one that it boots from. The node plugin has no login, so it asks the hardware.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** Four SCSI controllers of 15 disks. */
const VMWARE = 59;
/** Each virtio disk takes one of the 26 PCI slots that a usual guest has free. */
const VIRTIO_BLOCK = 25;
/** One virtio-scsi controller, as libvirt addresses it. */
const VIRTIO_SCSI = 255;

/** 0 for hardware that has no known limit. */
export function hardwareAttachLimit(sysFolder = "/sys"): number {
  const identity = ["sys_vendor", "product_name"]
    .map((name) => join(sysFolder, "class/dmi/id", name))
    .map((file) => (existsSync(file) ? readFileSync(file, "utf8") : ""))
    .join(" ");
  if (/vmware/i.test(identity)) return VMWARE;
  if (!/openstack/i.test(identity)) return 0;
  // Nova puts a volume on the bus of the boot disk.
  return existsSync(join(sysFolder, "block/vda")) ? VIRTIO_BLOCK : VIRTIO_SCSI;
}
