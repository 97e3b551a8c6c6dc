// vCenter chooses a disk's id, and makes a second disk when a name is repeated. So a create is sent once, and what
// became of it is found from its task, or else from the disk's name.
import { Failure, invalid } from "../../base/failure.ts";
import { MIB } from "../../base/quantity.ts";
import type { Change, FindCall, Owner, Volume, VolumeSpec } from "../backend.ts";
import { requireInTime, searchPastDeadline } from "../deadline.ts";
import { PROVISIONING_TYPES, type Settings } from "./class-parameters.ts";
import { CHECK_ADDRESS, VCENTER } from "./faults.ts";
import { diskNameOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { place } from "./placement.ts";
import { volumeOf, VStorageObject, type Disk } from "./resources.ts";
import type { Session } from "./vcenter.ts";
import { NOT_IN_XML, Ref, type Fields } from "./xml.ts";

const LARGEST_DISK_TIB = 62;
/** What an attempt records: the datastore before the request is sent, and the task once vCenter has answered. */
const TOKEN = /^([\w-]{1,80})(?: (task-\d{1,18}))?$/;

export function wholeMebibytes(bytes: number): number {
  if (bytes <= LARGEST_DISK_TIB * 2 ** 40) return Math.max(1, Math.ceil(bytes / MIB));
  throw invalid(`a vSphere disk cannot be larger than ${LARGEST_DISK_TIB} TiB`, "Ask for less.");
}

export async function createDisk(inventory: Inventory, spec: VolumeSpec<Settings>, change: Change): Promise<Volume> {
  const { owner, namespace, claim, settings } = spec;
  const capacityInMB = wholeMebibytes(spec.bytes);
  const { datastore, policyId } = await place(inventory, spec, change);
  const name = diskNameOf(owner);
  const fields = ({ vStorageObjectManager }: Session): Fields => {
    requireInTime(change, VCENTER);
    const provisioningType = PROVISIONING_TYPES[settings.format];
    return {
      _this: vStorageObjectManager,
      spec: {
        name,
        keepAfterDeleteVm: true,
        backingSpec: { $type: "VslmCreateSpecDiskFileBackingSpec", datastore: datastore.ref, provisioningType },
        capacityInMB,
        profile: policyId ? { $type: "VirtualMachineDefinedProfileSpec", profileId: policyId } : undefined,
        metadata: { key: "stowage.internal/claim", value: `${namespace}/${claim}`.replace(NOT_IN_XML, "_") },
      },
    };
  };

  await change.record(datastore.ref.id);
  // Without the task's id on record, a successor only has to wait longer.
  const started = (task: Ref): Promise<void> => change.record(`${datastore.ref.id} ${task.id}`).catch(() => undefined);
  const purpose = `create disk ${name} on ${datastore.name}`;
  const result = await inventory.tasks.run({ method: "CreateDisk_Task", fields, purpose, started }, change);
  change.ended();
  const made = VStorageObject.safeParse(result).data;
  if (made) return volumeOf(inventory.disks.remember(made, datastore));
  throw new Failure("BadReply", `vCenter did not describe the new disk ${name}`, {
    fix: CHECK_ADDRESS,
    outcome: "unknown-delivered",
  });
}

export async function findDisks({ tasks, disks }: Inventory, owner: Owner, call: FindCall): Promise<Volume[]> {
  const name = diskNameOf(owner);
  const [, datastoreId, taskId] = TOKEN.exec(call.earlier?.token ?? "") ?? [];
  const byName = (): Promise<Disk[]> => disks.matching((disk) => disk.name === name, call);

  if (taskId) {
    const info = await tasks.ended(
      new Ref("Task", taskId),
      `Waiting for vCenter to create disk ${name} (${taskId}).`,
      call,
    );
    const id = VStorageObject.safeParse(info?.result).data?.config.id;
    const made = id === undefined ? undefined : await disks.get(id, call);
    // A tenant can edit the record, so it proves nothing unless it leads to this owner's disk.
    if (made?.name === name) return [volumeOf(made)];
  }

  const found = await searchPastDeadline(call, VCENTER, async () => {
    // A disk is not listed until its task has ended.
    const running = await tasks.othersRunning(/createDisk$/i, call);
    const listed = await byName();
    if (listed.length > 0 || running.length === 0) return listed;
    await tasks.outwait(running, call);
    return byName();
  });
  if (found.length > 0 || !datastoreId) return found.map(volumeOf);

  const unlisted = (await disks.catalog(call)).unlisted.find(
    ({ ref, isAccessible }) => ref.id === datastoreId && !isAccessible,
  );
  if (!unlisted) return [];
  throw new Failure(
    "Refused",
    `an earlier request may have made disk ${name} on ${unlisted.name}, which is not accessible`,
    {
      fix: "Reconnect that datastore in vCenter, or remove it from the inventory if it is lost.",
    },
  );
}
