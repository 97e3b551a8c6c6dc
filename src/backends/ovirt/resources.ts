// The engine's objects, in our own types.
import * as z from "zod/mini";
import { mapLimited } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt, isUuid } from "../../base/text.ts";
import type { Call, Listing, Machine, RemovalRef, Volume, VolumeRef } from "../backend.ts";
import { requireName } from "../shared/guards.ts";
import { ReplyTooLarge } from "../shared/http-failures.ts";
import type { RestRequest } from "../shared/rest.ts";
import type { Engine } from "./engine.ts";
import { asksForDiscard, readCopyMark, readCurrentOwner, readMark, type CopyMark, type Mark } from "./identity.ts";

const LIST_TIMEOUT_MS = 120_000;

export const Integer = z.pipe(z.union([z.string().check(z.regex(/^\d+$/)), z.number()]), z.transform(Number));
export const Flag = z.pipe(
  z.optional(z.union([z.string(), z.boolean()])),
  z.transform((value) => String(value) === "true"),
);
export const Links = z.optional(z.array(z.object({ id: z.string() })));

const DiskReply = z.object({
  id: z.string(),
  alias: z.optional(z.string()),
  description: z.optional(z.string()),
  // A direct LUN has no status, size or domain.
  status: z.optional(z.string()),
  provisioned_size: z.optional(Integer),
  storage_domains: z.optional(z.object({ storage_domain: Links })),
  disk_profile: z.optional(z.object({ id: z.string() })),
  format: z.optional(z.string()),
  sparse: Flag,
  shareable: Flag,
  wipe_after_delete: Flag,
  content_type: z.optional(z.string()),
  vms: z.optional(z.object({ vm: Links })),
});
const DiskList = z.object({ disk: z.optional(z.array(z.looseObject({ id: z.string() }))) });
const DomainList = z.object({
  storage_domain: z.optional(z.array(z.object({ id: z.string(), type: z.optional(z.string()) }))),
});
export const VmReply = z.object({ id: z.string(), name: z.string(), status: z.string() });
export const AttachmentReply = z.object({ id: z.string(), active: Flag, read_only: Flag });

export interface Disk extends VolumeRef {
  /** `ok`, `locked` or `illegal`. */
  status: string;
  bytes: number;
  isRaw: boolean;
  isSparse: boolean;
  isShareable: boolean;
  wipes: boolean;
  profileId?: string;
  description: string;
  discards: boolean;
  mark?: Mark;
  copy?: CopyMark;
  /** VM ids, whether the disk is plugged in or not. */
  holders: string[];
}

function diskOf(reply: z.infer<typeof DiskReply>): Disk {
  return {
    id: reply.id,
    name: reply.alias ?? "",
    location: reply.storage_domains?.storage_domain?.[0]?.id ?? "",
    status: reply.status ?? "ok",
    bytes: reply.provisioned_size ?? 0,
    isRaw: reply.format === "raw",
    isSparse: reply.sparse,
    isShareable: reply.shareable,
    wipes: reply.wipe_after_delete,
    profileId: reply.disk_profile?.id,
    description: reply.description ?? "",
    discards: asksForDiscard(reply.description ?? ""),
    mark: readMark(reply.id, reply.description ?? ""),
    copy: readCopyMark(reply.id, reply.alias ?? "", reply.description ?? ""),
    holders: reply.vms?.vm?.map(({ id }) => id) ?? [],
  };
}

export function volumeOf({ id, name, location, bytes, description, mark, copy }: Disk): Volume {
  const volume: Volume = { id, name, location, bytes, access: { kind: "disk" } };
  if (copy?.snapshotOf) return { ...volume, isSnapshot: true };
  const [owner, currentOwner] = [(mark ?? copy)?.owner, readCurrentOwner(id, description)];
  return { ...volume, ...(owner && { owner }), ...(currentOwner && { currentOwner }) };
}

/** An id that is not a UUID is never sent, because one such as `..` or an empty one would address another resource. */
export async function findById<T>(
  engine: Engine,
  request: RestRequest & { ids: readonly string[] },
  schema: z.ZodMiniType<T>,
  call: Call,
): Promise<T | undefined> {
  return request.ids.every(isUuid) ? engine.find(request, schema, call) : undefined;
}

export async function findDisk(engine: Engine, id: string, call: Call): Promise<Disk | undefined> {
  const request = { route: "/disks/:id", ids: [id], headers: { "All-Content": "true" } };
  const reply = await findById(engine, request, DiskReply, call);
  return reply && diskOf(reply);
}

export async function requireDisk(engine: Engine, id: string, call: Call): Promise<Disk> {
  const disk = await findDisk(engine, id, call);
  if (disk) return disk;
  throw new Failure("NotFound", `the oVirt engine has no disk ${excerpt(id, 80)}`, {
    fix: "Check that ovirt_url names the right engine, and look in its Events page for who removed the disk.",
  });
}

export function requireAlias(disk: Disk, recorded: RemovalRef): void {
  const fix = "If it is still this volume, give the disk its old alias in the engine. Until then it is left alone.";
  requireName(disk, recorded, fix);
}

export function requireLegal({ id, status }: Disk): void {
  if (status !== "illegal") return;
  throw new Failure("Refused", `the oVirt engine has marked disk ${id} as illegal`, {
    fix: "Look in the engine's Events page for the storage fault, and repair or restore the disk.",
  });
}

/** Data disks on storage domains, without their holders. The result may include disks that `search` does not match. */
export async function listDisks(engine: Engine, call: Call, search?: string): Promise<Listing<Disk>> {
  try {
    return await readListing(engine, { route: "/disks", query: search ? { search } : undefined }, call);
  } catch (error) {
    if (!(error instanceof ReplyTooLarge)) throw error;
  }
  // The engine cannot page its disks, but it can list those of one storage domain.
  const { storage_domain: domains = [] } = await engine.read({ route: "/storagedomains" }, DomainList, call);
  const listings = await mapLimited(
    domains.filter(({ type }) => type === "data"),
    1,
    ({ id }) => readListing(engine, { route: "/storagedomains/:id/disks", ids: [id] }, call),
  );
  // A template's disk can be on several domains.
  const byId = new Map(listings.flatMap(({ items }) => items).map((disk) => [disk.id, disk]));
  return { items: [...byId.values()], unreadable: listings.flatMap((listing) => listing.unreadable) };
}

async function readListing(engine: Engine, request: RestRequest, call: Call): Promise<Listing<Disk>> {
  const { disk = [] } = await engine.read({ ...request, timeoutMs: LIST_TIMEOUT_MS }, DiskList, call);
  const listing: Listing<Disk> = { items: [], unreadable: [] };
  for (const listed of disk) {
    const { data, error } = DiskReply.safeParse(listed);
    if (!data) listing.unreadable.push({ id: listed.id, failure: unreadable(error.issues[0]?.path.join(".")) });
    else if ((data.content_type ?? "data") === "data" && data.storage_domains) listing.items.push(diskOf(data));
  }
  return listing;
}

export async function listVolumes(engine: Engine, call: Call): Promise<Listing<Volume>> {
  const { items, unreadable: others } = await listDisks(engine, call);
  return { items: items.filter(({ copy }) => !copy?.snapshotOf).map(volumeOf), unreadable: others };
}

function unreadable(field = "description"): Failure {
  return new Failure("BadReply", `the oVirt engine lists the disk without a valid ${field}`, {
    fix: "Look at the disk in the engine; its entry in the engine's database may be damaged.",
  });
}

export async function findMachine(engine: Engine, id: string, call: Call): Promise<Machine | undefined> {
  const vm = await findById(engine, { route: "/vms/:id", ids: [id] }, VmReply, call);
  return vm && machineOf(vm);
}

export function machineOf({ id, name, status }: z.infer<typeof VmReply>): Machine {
  return { id, name, status, power: status === "up" || status === "down" ? status : "busy" };
}

/** A holder that cannot be looked up still holds the disk. */
export function findHolders(engine: Engine, ids: readonly string[], call: Call): Promise<Machine[]> {
  return Promise.all(
    ids.map(async (id) => (await findMachine(engine, id, call)) ?? { id, name: id, power: "busy", status: "unknown" }),
  );
}

export function describeMachines(machines: readonly Machine[]): string {
  return machines.map(({ id, name, status }) => `VM ${excerpt(name, 80)} (${id}, ${status})`).join(" and ");
}

export async function findAttachment(
  engine: Engine,
  machineId: string,
  diskId: string,
  call: Call,
): Promise<{ isActive: boolean; isReadOnly: boolean } | undefined> {
  const request = { route: "/vms/:id/diskattachments/:id", ids: [machineId, diskId] };
  const reply = await findById(engine, request, AttachmentReply, call);
  return reply && { isActive: reply.active, isReadOnly: reply.read_only };
}
