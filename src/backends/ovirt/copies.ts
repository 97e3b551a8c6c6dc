// Clones and snapshots, both as copies of a disk that no running VM has. The engine copies a disk in use only by
// cloning a VM from a snapshot, and refuses to detach the disk until that copy has ended and the snapshot is merged.
import { Failure } from "../../base/failure.ts";
import { excerpt, isUuid } from "../../base/text.ts";
import type { Call, Change, FindCall, Snapshot, SnapshotRef, SnapshotSpec, Store } from "../backend.ts";
import { inTime, searchPastDeadline } from "../shared/deadline.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import type { Engine } from "./engine.ts";
import { copyAliasOf, describeCopy, type CopyMark } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { AGAIN, whileLocked } from "./locks.ts";
import type { Placement } from "./placement.ts";
import { removeDisk } from "./remove.ts";
import { ENGINE, SEE_ENGINE_LOG, STOP_THE_WORKLOAD } from "./replies.ts";
import {
  describeMachines,
  findDisk,
  findHolders,
  listDisks,
  requireDisk,
  requireLegal,
  type Disk,
} from "./resources.ts";

const RETRY_FAILED_COPY_MS = 5_000;

interface Route {
  sourceId: string;
  /** Without one, the copy stays on its source's storage domain. */
  target?: Placement;
}

/** The copy has its source's size. */
export async function createCopy(inventory: Inventory, route: Route, mark: CopyMark, change: Change): Promise<Disk> {
  const { sourceId } = route;
  await whileLocked(`unlock disk ${sourceId}`, change, () => sendCopy(inventory.engine, route, mark, change));
  // A copy can take hours. The engine locks the source until it ends, so the job needs neither its turn nor the
  // source's lock.
  change.ended?.();
  const [copy] = await search(inventory, mark, change, true).catch((error) => rethrowAsDelivered(error, change));
  if (copy) return copy;
  throw new Failure("Refused", `the oVirt engine failed to copy disk ${sourceId}`, {
    fix: SEE_ENGINE_LOG,
    outcome: "unknown-delivered",
    retryAfterMs: RETRY_FAILED_COPY_MS,
  });
}

/** `snapshotOf` may be `*`. */
export function findCopies(inventory: Inventory, mark: CopyMark, call: FindCall): Promise<Disk[]> {
  return searchPastDeadline(call, ENGINE, () => search(inventory, mark, call, call.earlier !== undefined));
}

export async function awaitCopyable(engine: Engine, sourceId: string, call: Call): Promise<void> {
  await whileLocked(`unlock disk ${sourceId}`, call, () => readSource(engine, sourceId, call));
}

async function readSource(engine: Engine, sourceId: string, call: Call): Promise<Disk | typeof AGAIN> {
  const source = await requireDisk(engine, sourceId, call);
  requireLegal(source);
  const running = (await findHolders(engine, source.holders, call)).filter(({ power }) => power !== "down");
  if (running.length > 0) {
    const cause = `oVirt copies a disk only while no running VM has it, and ${describeMachines(running)} has disk ${source.name}`;
    throw new Failure("InUse", cause, { fix: STOP_THE_WORKLOAD });
  }
  return source.status === "locked" ? AGAIN : source;
}

async function sendCopy(
  engine: Engine,
  { sourceId, target }: Route,
  mark: CopyMark,
  change: Change,
): Promise<void | typeof AGAIN> {
  const source = await readSource(engine, sourceId, change);
  if (source === AGAIN) return AGAIN;
  const body = {
    storage_domain: { id: target?.domain.id ?? source.location },
    disk: { alias: copyAliasOf(mark) },
    // The engine never keeps the source's profile: without this it takes any of the domain's.
    ...(target?.profileId && { disk_profile: { id: target.profileId } }),
  };
  const guard = inTime(change, ENGINE);
  await engine.change({ method: "POST", route: "/disks/:id/copy", ids: [sourceId], body, guard }, change);
}

async function search(inventory: Inventory, mark: CopyMark, call: Call, clearsFailures: boolean): Promise<Disk[]> {
  const { tag, uid } = mark.owner;
  const { items, unreadable } = await listDisks(inventory.engine, call, `alias=${copyAliasOf(mark)}`);
  if (unreadable[0]) throw unreadable[0].failure;
  const found: Disk[] = [];
  for (const listed of items.filter(({ copy }) => copy?.owner.tag === tag && copy.owner.uid === uid)) {
    const disk = listed.copy?.finishedAt === undefined ? await finish(inventory.engine, listed, mark, call) : listed;
    if (disk?.status !== "illegal" || disk.copy?.finishedAt !== undefined) found.push(...(disk ? [disk] : []));
    else if (clearsFailures) {
      await removeDisk(inventory, disk, { ...call, confirm: async () => {} });
    }
  }
  return found;
}

/** Waits for the copy to end, and then replaces the description that it inherited from its source with its own mark. */
function finish(engine: Engine, { id, name }: Disk, { owner }: CopyMark, call: Call): Promise<Disk | undefined> {
  return whileLocked(`finish copy ${name}`, call, async () => {
    const disk = await findDisk(engine, id, call);
    if (disk?.status === "locked") return AGAIN;
    if (!disk?.copy) return undefined;
    if (disk.status === "illegal" || disk.copy.finishedAt !== undefined) return disk;
    const body = { description: describeCopy(disk, owner) };
    await engine.change({ method: "PUT", route: "/disks/:id", ids: [id], body }, call);
    return AGAIN;
  });
}

export function createSnapshots(inventory: Inventory): Store<SnapshotSpec, Snapshot, SnapshotRef> {
  const { engine, domains } = inventory;
  const get = async (id: string, call: Call): Promise<Snapshot | undefined> => {
    const disk = await findDisk(engine, id, call);
    return disk?.copy?.snapshotOf ? snapshotOf(disk) : undefined;
  };
  return {
    create: async ({ owner, source }, change) =>
      snapshotOf(await createCopy(inventory, { sourceId: source.id }, { owner, snapshotOf: source.id }, change)),
    async find(owner, call) {
      const { sourceId = "" } = call;
      return (await findCopies(inventory, { owner, snapshotOf: isUuid(sourceId) ? sourceId : "*" }, call)).map(
        snapshotOf,
      );
    },
    get,
    async list(call) {
      const { items, unreadable } = await listDisks(engine, call, "alias=stowage-snapshot-*");
      return { items: items.filter(({ copy }) => copy?.snapshotOf).map(snapshotOf), unreadable };
    },
    async remove(ref, job) {
      const disk = await findDisk(engine, ref.id, job);
      if (!disk) return domains.requireAttached(ref.location, ref.id, job);
      if (!disk.copy?.snapshotOf) throw noLongerMarked(disk, ref);
      await removeDisk(inventory, disk, { ...job, confirm: async () => job.confirm(await get(ref.id, job)) });
    },
  };
}

function noLongerMarked(disk: Disk, { name, owner, sourceId }: SnapshotRef): Failure {
  const alias = name ?? (owner && copyAliasOf({ owner, snapshotOf: sourceId }));
  return new Failure(
    "NotOwned",
    `disk ${disk.id} is named "${excerpt(disk.name, 80)}", and is not marked as a snapshot`,
    {
      fix: `If it is still this snapshot, give the disk its old alias in the engine${alias ? `: ${alias}` : ""}. Until then it is left alone.`,
    },
  );
}

function faultOf(disk: Disk): Failure | undefined {
  const { name, status, copy } = disk;
  if (copy?.finishedAt !== undefined && status !== "illegal") return undefined;
  if (!copy || status !== "ok")
    return new Failure("Busy", `disk ${name} is not a finished copy`, { fix: SEE_ENGINE_LOG });
  return new Failure("Busy", `the description of disk ${name} does not show that it is a finished copy`, {
    fix: `If someone has replaced the description, set it in the engine to: ${describeCopy(disk, copy.owner, "restored")}`,
  });
}

function snapshotOf(disk: Disk): Snapshot {
  const { id, name, location, bytes, copy } = disk;
  const fault = faultOf(disk);
  // A description that has lost its time must not make the snapshot seem older than its data.
  const createdAt = copy?.finishedAt || Date.now();
  return { id, name, location, bytes, sourceId: copy?.snapshotOf ?? "", owner: copy?.owner, createdAt, fault };
}
