// Restores and clones. Neither takes a size, and both stay on their source's datastore.
import type { Call, Source, VolumeSpec } from "../backend.ts";
import type { Settings } from "./class-parameters.ts";
import { backingOn, profileOf, wholeMebibytes, type Creation } from "./create.ts";
import { checkRoom } from "./datastores.ts";
import { diskNameOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { requireDisk, requireFirstClass } from "./proofs.ts";
import { about } from "./resources.ts";

export async function planCopy(
  inventory: Inventory,
  { owner, bytes, settings }: VolumeSpec<Settings>,
  source: Source,
  call: Call,
): Promise<Creation> {
  const { datastores, policies } = inventory;
  wholeMebibytes(bytes);
  const disk = await requireDisk(inventory, source.kind === "snapshot" ? source.sourceId : source.id, call);
  requireFirstClass(disk, "cloned");
  const all = await datastores.all(call);
  const datastore = all.find(({ url }) => url === disk.datastore.url) ?? disk.datastore;
  const noRoom = checkRoom(datastore, bytes, source.kind === "snapshot" ? disk.isThin : settings.format === "thin");
  if (noRoom) throw noRoom;
  const name = diskNameOf(owner);
  const profile = profileOf(settings.policy && (await policies.named(settings.policy, all, call)).id);

  if (source.kind === "snapshot") {
    const snapshotId = { id: source.id.split("+")[1] };
    return { method: "CreateDiskFromSnapshot_Task", datastore, fields: about(disk, { snapshotId, name, profile }) };
  }
  const spec = { backingSpec: backingOn(datastore, settings), profile, name, keepAfterDeleteVm: true };
  return { method: "CloneVStorageObject_Task", datastore, fields: about(disk, { spec }) };
}
