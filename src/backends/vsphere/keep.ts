// What a disk has to keep from its create on: its storage policy, and the flag by which it outlives a VM.
import * as z from "zod/mini";
import { Failure, onlyFailure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import type { Inventory } from "./inventory.ts";
import { profileOf } from "./policies.ts";
import { about, type Disk } from "./resources.ts";
import type { TaskRequest } from "./tasks.ts";
import type { Fields } from "./xml.ts";

/**
 * Makes a first-class disk outlive the VMs that it is attached to. A restore cannot ask for that, and a disk that
 * someone else made or registered may lack it. A plain VMDK has no such flag.
 */
export async function setKeepAfterDeleteVm({ vcenter }: Inventory, disk: Disk, call: Call): Promise<void> {
  const fields = about(disk, { controlFlags: "keepAfterDeleteVm" });
  if (disk.goesWithVm) await vcenter.call("SetVStorageObjectControlFlags", fields, z.unknown(), call);
}

/** Reads a new disk's policy back, and applies it if vCenter has made the disk without it. */
export async function ensurePolicy(
  inventory: Inventory,
  disk: Disk,
  policyId: string | undefined,
  call: Call,
): Promise<void> {
  if (!policyId || (await inventory.policies.idOn(disk, call)) === policyId) return;
  await updatePolicy(inventory, disk, { profile: profileOf(policyId), guard: () => undefined }, call);
}

/** For a disk that no VM has. */
export async function updatePolicy(
  { tasks }: Inventory,
  disk: Disk,
  { profile, guard }: Pick<TaskRequest, "guard"> & { profile?: Fields },
  call: Call,
): Promise<void> {
  const [fields, purpose] = [about(disk, { profile }), `change the storage policy of disk ${disk.name}`];
  await tasks.run({ method: "UpdateVStorageObjectPolicy_Task", fields, guard, purpose }, call);
}

/**
 * Reads a disk's policy back after a reconfigure that repeated it. That has worked otherwise, and a retry would no longer
 * know the policy, so a loss is only reported.
 */
export async function warnIfPolicyLost(
  { policies }: Inventory,
  disk: Disk,
  policyId: string | undefined,
  call: Call,
): Promise<void> {
  const present = policyId && (await policies.idOn(disk, call).catch(onlyFailure));
  if (present === policyId || present instanceof Failure) return;
  call.warn?.(
    new Failure("Refused", `vCenter does not show storage policy ${policyId} on disk ${disk.name}`, {
      fix: "Apply that policy to the disk in vCenter, or give its claim a VolumeAttributesClass that names it.",
    }),
  );
}
