import { excerpt } from "../../base/text.ts";
import type { Call } from "../backend.ts";
import { isThin, type Settings } from "./class-parameters.ts";
import type { Inventory } from "./inventory.ts";
import { isNamedBy } from "./placement.ts";
import { requireDisk } from "./proofs.ts";

/**
 * Reads a disk back, and says how it differs from its class. A thick disk fits a class of thin ones. vCenter tells
 * neither the format nor the policy of a plain VMDK.
 */
export async function describeMisfit(
  inventory: Inventory,
  id: string,
  settings: Settings,
  call: Call,
): Promise<string | undefined> {
  const { datastores, policies } = inventory;
  const { datastore, url, policy } = settings;
  if (!datastore && !url && !policy && isThin(settings)) return undefined;
  const disk = await requireDisk(inventory, id, call);
  if (!isNamedBy(disk.datastore, datastore, url))
    return `disk ${id} is on datastore ${disk.datastore.name}, and not on ${excerpt(url ?? datastore ?? "", 120)}`;
  if (!disk.firstClassId) return undefined;
  if (disk.isThin && !isThin(settings)) return `disk ${id} is thin, and not ${settings.format}`;
  if (!policy) return undefined;
  const wanted = await policies.named(policy, await datastores.all(call), call);
  const hasIt = (await policies.idOn(disk, call)) === wanted.id;
  return hasIt ? undefined : `disk ${id} does not have storage policy "${excerpt(policy, 80)}"`;
}
