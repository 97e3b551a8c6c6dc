// vCenter chooses a disk's id, and makes a second disk when a name is repeated. So a create is sent once, and what
// became of it is found from its task, or else from the disk's name.
import { Failure, invalid } from "../../base/failure.ts";
import { MIB } from "../../base/quantity.ts";
import type { Call, Change, FindCall, Owner, Volume, VolumeSpec } from "../backend.ts";
import { inTime, searchPastDeadline } from "../shared/deadline.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import { PROVISIONING_TYPES, type Settings } from "./class-parameters.ts";
import type { Datastore } from "./datastores.ts";
import { CHECK_ADDRESS, VCENTER } from "./faults.ts";
import { diskNameOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { ensurePolicy, setKeepAfterDeleteVm } from "./keep.ts";
import { place } from "./placement.ts";
import { profileOf } from "./policies.ts";
import { volumeOf, VStorageObject, type Disk } from "./resources.ts";
import type { TaskRequest } from "./tasks.ts";
import type { Session } from "./vcenter.ts";
import { NOT_IN_XML, Ref, type Fields } from "./xml.ts";

const LARGEST_DISK_TIB = 62;
const CREATES = /createDisk$/i;
const COPIES = /(createDiskFromSnapshot|cloneVStorageObject)$/i;
/**
 * What an attempt records: the datastore before the request is sent, with the source if that gets a temporary snapshot,
 * and the task once vCenter has answered.
 */
const TOKEN = /^([\w-]{1,80})(?: from ([\da-f-]{36}))?(?: (task-\d{1,18}))?$/;

export function wholeMebibytes(bytes: number): number {
  if (bytes <= LARGEST_DISK_TIB * 2 ** 40) return Math.max(1, Math.ceil(bytes / MIB));
  throw invalid(`a vSphere disk cannot be larger than ${LARGEST_DISK_TIB} TiB`, "Ask for less.");
}

export type CreateRequest = Pick<TaskRequest, "method" | "fields">;

/** Where a disk will be, its policy, and the request that makes it. For a disk in use, a clone needs a snapshot first. */
export type Creation = { datastore: Datastore; policyId?: string } & (
  CreateRequest | { inUse: Disk; requestFor(snapshotId: string): CreateRequest }
);

export function backingOn(datastore: Datastore, { format }: Settings): Fields {
  // vCenter takes the format from the storage policy only if the request has none.
  const provisioningType = format && PROVISIONING_TYPES[format];
  return { $type: "VslmCreateSpecDiskFileBackingSpec", datastore: datastore.ref, provisioningType };
}

export async function planEmptyDisk(inventory: Inventory, spec: VolumeSpec<Settings>, call: Call): Promise<Creation> {
  const { owner, namespace, claim, settings } = spec;
  const capacityInMB = wholeMebibytes(spec.bytes);
  const { datastore, policyId } = await place(inventory, spec, call);
  const fields = ({ vStorageObjectManager }: Session): Fields => ({
    _this: vStorageObjectManager,
    spec: {
      name: diskNameOf(owner),
      keepAfterDeleteVm: true,
      backingSpec: backingOn(datastore, settings),
      capacityInMB,
      profile: profileOf(policyId),
      metadata: { key: "stowage.internal/claim", value: `${namespace}/${claim}`.replace(NOT_IN_XML, "_") },
    },
  });
  return { method: "CreateDisk_Task", datastore, policyId, fields };
}

export async function createDisk(
  inventory: Inventory,
  owner: Owner,
  creation: Creation,
  change: Change,
): Promise<Volume> {
  const { datastore, policyId } = creation;
  const name = diskNameOf(owner);
  const token = "inUse" in creation ? `${datastore.ref.id} from ${creation.inUse.firstClassId}` : datastore.ref.id;
  await change.record(token);
  // A failure to record the task's id is ignored, because the next leader then only has to wait longer.
  const started = (task: Ref): Promise<void> => change.record(`${token} ${task.id}`).catch(() => undefined);
  const purpose = `create disk ${name} on ${datastore.name}`;
  const send = ({ method, fields }: CreateRequest, guard: () => void): Promise<unknown> =>
    inventory.tasks.run({ method, fields, guard, purpose, started }, change);
  // A snapshot can take longer than the deadline allows, so only its own request is held to that. The copy needs no
  // deadline, because a search deletes the snapshot before it concludes that there is no disk.
  const result = await ("inUse" in creation
    ? inventory.temporarySnapshots.use(creation.inUse, owner, change, (id) => send(creation.requestFor(id), () => {}))
    : send(creation, inTime(change, VCENTER)));
  const made = VStorageObject.safeParse(result).data;
  if (made) {
    const disk = inventory.disks.remember(made, datastore);
    return ensurePolicy(inventory, disk, policyId, change)
      .then(() => toKeptVolume(inventory, disk, change))
      .catch((error) => rethrowAsDelivered(error, change));
  }
  throw new Failure("BadReply", `vCenter did not describe the new disk ${name}`, {
    fix: CHECK_ADDRESS,
    outcome: "unknown-delivered",
  });
}

/** Sets `keepAfterDeleteVm` before any PV names the disk, since a restore cannot ask for that flag. */
async function toKeptVolume(inventory: Inventory, disk: Disk, call: Call): Promise<Volume> {
  await setKeepAfterDeleteVm(inventory, disk, call);
  return volumeOf(disk);
}

export async function findDisks(inventory: Inventory, owner: Owner, call: FindCall): Promise<Volume[]> {
  const { tasks, disks, temporarySnapshots } = inventory;
  const name = diskNameOf(owner);
  const [, datastoreId, recordedSource, taskId] = TOKEN.exec(call.earlier?.token ?? "") ?? [];
  const sourceId = call.reads?.kind === "volume" ? call.reads.id : recordedSource;
  const byName = (): Promise<Disk[]> => disks.matching((disk) => disk.name === name, call);

  let mayBeRunning = call.earlier !== undefined;
  if (taskId) {
    const info = await tasks.ended(
      new Ref("Task", taskId),
      `Waiting for vCenter to create disk ${name} (${taskId}).`,
      call,
    );
    if (info?.state === "error") mayBeRunning = false;
    const id = VStorageObject.safeParse(info?.result).data?.config.id;
    const made = id === undefined ? undefined : await disks.get(id, call);
    // A tenant can edit the record, so it proves nothing unless it leads to this owner's disk.
    if (made?.name === name) {
      await temporarySnapshots.clearAfter(owner, sourceId, call);
      return [await toKeptVolume(inventory, made, call)];
    }
  }

  const found = await searchPastDeadline(call, VCENTER, async () => {
    await temporarySnapshots.clearAfter(owner, sourceId, call);
    // A disk is not listed until its task has ended. Someone else's clone can run for hours, so only the tasks that
    // could be the earlier attempt are waited for.
    const running = mayBeRunning ? await tasks.othersRunning(call.isCopy ? COPIES : CREATES, call) : [];
    const listed = await byName();
    if (listed.length > 0 || running.length === 0) return listed;
    await tasks.waitForTasks(running, call);
    return byName();
  });
  if (found.length > 0 || !datastoreId) return Promise.all(found.map((disk) => toKeptVolume(inventory, disk, call)));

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
