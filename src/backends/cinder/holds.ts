// Who holds a volume. OpenStack has three views of that, which disagree during a change and after a failed one: the
// volume's own list of finished attachments, Cinder's attachment records, and each server's list of volumes in Nova.
import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import type { Call, Machine } from "../backend.ts";
import { Pending } from "../shared/polling.ts";
import type { Cloud } from "./cloud.ts";
import { listAll } from "./lists.ts";
import type { Server } from "./servers.ts";
import type { CinderVolume } from "./volumes.ts";

/** When it boots a server, Nova reserves the volumes a moment before it shows the server. */
const LEFTOVER_AFTER_MS = 10_000;
const MOST_LOOKS = 5;

const AttachmentRecord = z.object({
  id: z.string(),
  volume_id: z.string(),
  status: z.string(),
  instance: z.nullish(z.string()),
});
type AttachmentRecord = z.infer<typeof AttachmentRecord>;

export interface Holder extends Machine {
  /** Absent for one that Nova does not show. */
  server?: Server;
  /** Whether Nova agrees that it holds the volume. */
  isListed: boolean;
  recordIds: string[];
  detachCommand: string;
}

export interface Holds {
  holders: Holder[];
  /** The ids of attachment records that no server uses, but that keep the volume from being attached or deleted. */
  leftovers: string[];
}

/**
 * Cinder and Nova cannot be read at one instant, so a healthy detach that ends between the two reads looks like a
 * record that Nova knows nothing of. A disagreement therefore counts only if Cinder says the same again afterwards.
 */
export async function readHolds(cloud: Cloud, first: CinderVolume, call: Call): Promise<Holds> {
  const sole = await soleHolder(cloud, first, call);
  if (sole) return { holders: [sole], leftovers: [] };
  let [volume, records] = [first, await readRecords(cloud, first.id, call)];
  for (let looks = 0; looks < MOST_LOOKS; looks++) {
    const holds = await compareWithNova(cloud, volume, records, call);
    if (holds.leftovers.length === 0 && holds.holders.every(({ isListed }) => isListed)) return holds;
    const [again, recordsAgain] = await Promise.all([
      cloud.volumes.get(volume.id, call),
      readRecords(cloud, volume.id, call),
    ]);
    if (!again) return { holders: [], leftovers: [] };
    if (isDeepStrictEqual([again.attachedTo, recordsAgain], [volume.attachedTo, records])) return holds;
    [volume, records] = [again, recordsAgain];
  }
  throw new Failure("Busy", `the attachments of volume ${first.id} change each time that they are read`, {
    fix: "Stowage retries by itself. If this lasts, find what else attaches and detaches the volume.",
  });
}

/** Cinder gives a volume that is not multiattach to one server, so if Nova agrees, its records could add no other. */
async function soleHolder(cloud: Cloud, volume: CinderVolume, call: Call): Promise<Holder | undefined> {
  const {
    id,
    status,
    isMultiattach,
    attachedTo: [serverId],
    attachmentIds,
  } = volume;
  if (status !== "in-use" || isMultiattach || attachmentIds.length !== 1 || !serverId) return undefined;
  const server = await cloud.servers.find(serverId, call);
  if (!server?.volumeIds.includes(id)) return undefined;
  return { ...server, server, isListed: true, recordIds: attachmentIds, detachCommand: removeCommand(serverId, id) };
}

async function readRecords({ cinder }: Cloud, volumeId: string, call: Call): Promise<AttachmentRecord[]> {
  const request = { route: "/attachments", query: { volume_id: volumeId } };
  const listed = await listAll(cinder, request, "attachments", AttachmentRecord, call);
  return listed.filter((record) => record.volume_id === volumeId);
}

async function compareWithNova(
  cloud: Cloud,
  volume: CinderVolume,
  records: readonly AttachmentRecord[],
  call: Call,
): Promise<Holds> {
  const holds: Holds = { holders: records.filter(({ instance }) => !instance).map(outsideNova), leftovers: [] };

  // Nova is read last. It lists a volume before Cinder has a record, so an attach in progress never looks left over.
  for (const id of new Set([...volume.attachedTo, ...records.flatMap(({ instance }) => instance ?? [])])) {
    const own = records.filter(({ instance }) => instance === id);
    const recordIds = own.map((record) => record.id);
    const server = await cloud.servers.find(id, call);
    const isListed = server?.volumeIds.includes(volume.id) ?? false;
    const isNeverConnected = own.every(({ status }) => status === "reserved");
    const isVoid = server
      ? !isListed && isNeverConnected && server.power !== "busy"
      : isNeverConnected || (await cloud.servers.wasDeleted(id, call));
    if (isVoid) holds.leftovers.push(...recordIds);
    else {
      const machine = server ?? { id, name: id, power: "up", status: "not visible to this project" };
      const detachCommand = isListed ? removeCommand(id, volume.id) : deleteCommand(recordIds);
      holds.holders.push({ ...machine, server, isListed, recordIds, detachCommand });
    }
  }
  return holds;
}

/** Cinder also serves hosts that are no Nova servers. */
function outsideNova({ id, status }: AttachmentRecord): Holder {
  const name = "a host outside Nova";
  return { id, name, power: "up", status, isListed: false, recordIds: [id], detachCommand: deleteCommand([id]) };
}

function removeCommand(serverId: string, volumeId: string): string {
  return `openstack server remove volume ${serverId} ${volumeId}`;
}

function deleteCommand(recordIds: readonly string[]): string {
  return `openstack --os-volume-api-version 3.27 volume attachment delete ${recordIds[0]}`;
}

export function describeHolders(holders: readonly Holder[]): string {
  return holders.map(({ id, name, status }) => `${name} (${name === id ? "" : `${id}, `}${status})`).join(", ");
}

/** Deletes the records, unless they are so new that Nova may still use them. The caller then reads the volume again. */
export async function clearLeftovers(
  cloud: Cloud,
  volume: CinderVolume,
  recordIds: readonly string[],
  call: Call,
  guard?: () => Promise<void>,
): Promise<Pending> {
  for (const id of volume.unchangedForMs < LEFTOVER_AFTER_MS ? [] : recordIds) {
    await cloud.cinder.delete({ route: "/attachments/:id", ids: [id], guard }, call);
  }
  const stuck = new Failure("Busy", `volume ${volume.id} has an attachment record that Nova knows nothing of`, {
    fix: `Delete it: \`${deleteCommand(recordIds)}\`.`,
  });
  return new Pending(`Waiting for the removal of a left-over attachment record of volume ${volume.id}.`, stuck);
}
