// The tasks that take and delete a first-class disk's snapshots.
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import { CHECK_ADDRESS } from "./faults.ts";
import { about, type Disk } from "./resources.ts";
import { wrappedId } from "./shapes.ts";
import type { TaskRequest, Tasks } from "./tasks.ts";

/** Backup products snapshot whole VMs, and those tasks end in the same verb, so they are excluded. */
export const SNAPSHOT_CREATES = /^(?!VirtualMachine\.).*createSnapshot$/i;
export const SNAPSHOT_DELETES = /deleteSnapshot$/i;

type Request = Pick<TaskRequest, "guard"> & { disk: Disk };

/** Resolves with the snapshot's id, which means something only together with the disk's. */
export async function takeSnapshot(
  tasks: Tasks,
  { disk, description, guard }: Request & { description: string },
  call: Call,
): Promise<string> {
  const [fields, purpose] = [about(disk, { description }), `take a snapshot of disk ${disk.name}`];
  const result = await tasks.run({ method: "VStorageObjectCreateSnapshot_Task", fields, guard, purpose }, call);
  const id = wrappedId.safeParse(result).data;
  if (id) return id;
  throw new Failure("BadReply", `vCenter did not describe the new snapshot of disk ${disk.name}`, {
    fix: CHECK_ADDRESS,
    outcome: "unknown-delivered",
  });
}

export async function deleteSnapshot(
  tasks: Tasks,
  { disk, id, guard }: Request & { id: string },
  call: Call,
): Promise<void> {
  const [fields, purpose] = [about(disk, { snapshotId: { id } }), `delete a snapshot of disk ${disk.name}`];
  await tasks.run({ method: "DeleteSnapshot_Task", fields, guard, purpose }, call);
}
