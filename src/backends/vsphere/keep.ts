import * as z from "zod/mini";
import type { Call } from "../backend.ts";
import type { Inventory } from "./inventory.ts";
import { about, type Disk } from "./resources.ts";

/**
 * Makes a first-class disk outlive the VMs that it is attached to. A restore cannot ask for that, and a disk that
 * someone else made or registered may lack it. A plain VMDK has no such flag.
 */
export async function setKeepAfterDeleteVm({ vcenter }: Inventory, disk: Disk, call: Call): Promise<void> {
  const fields = about(disk, { controlFlags: "keepAfterDeleteVm" });
  if (disk.goesWithVm) await vcenter.call("SetVStorageObjectControlFlags", fields, z.unknown(), call);
}
