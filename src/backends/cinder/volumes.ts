// Reads Cinder's volumes.
import * as z from "zod/mini";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import { excerpt } from "../../base/text.ts";
import type { Call, FindCall, Listing, Marked, Owner, Volume } from "../backend.ts";
import { SharedRead } from "../shared/shared-read.ts";
import { markOf, nameOf, pendingRestore, SOURCE_KEY, volumeMarks } from "./identity.ts";
import { listAll } from "./lists.ts";
import type { Service } from "./service.ts";

/** Polls slow down the work that they wait for, so there is a pause between those that many volumes share. */
const REST_BETWEEN_POLLS_MS = 200;
const MOST_POLLED_ONE_BY_ONE = 3;
const REST_BETWEEN_SEARCHES_MS = 100;
/** One request costs Cinder about as much as this many volumes in a list do. */
const VOLUMES_PER_REQUEST = 25;

const Item = z.object({
  id: z.string(),
  name: z.nullish(z.string()),
  description: z.nullish(z.string()),
  /** Cinder erases it when it finds no service for a backup of the volume's snapshot. */
  status: z.pipe(z.nullable(z.string()), z.transform(String)),
  size: z.int(),
  volume_type: z.nullish(z.string()),
  availability_zone: z.nullish(z.string()),
  snapshot_id: z.nullish(z.string()),
  source_volid: z.nullish(z.string()),
  multiattach: z.nullish(z.boolean()),
  metadata: z.record(z.string(), z.string()),
  attachments: z.array(z.object({ server_id: z.nullish(z.string()), attachment_id: z.nullish(z.string()) })),
  created_at: z.string(),
  updated_at: z.nullish(z.string()),
});
export const OneVolume = z.object({ volume: Item });
const AnyItem = z.looseObject({ id: z.string() });

export interface CinderVolume {
  id: string;
  name: string;
  status: string;
  bytes: number;
  marks: Marked;
  /** It was made from a snapshot or a volume, and its metadata does not say that this was asked for. */
  mayBeCopy: boolean;
  /** The backup that it is being restored from, until its metadata has been made its own again. */
  pendingBackupId?: string;
  /** Its type's name, or its id if Cinder cannot find the name. */
  type?: string;
  zone?: string;
  isMultiattach: boolean;
  /** The servers to which an attach has finished. */
  attachedTo: string[];
  /** Cinder's records of those attaches. */
  attachmentIds: string[];
  /** How long it had gone without a change when it was read. */
  unchangedForMs: number;
}

interface StatusWaits {
  count: number;
  /** How long such a wait has lately taken at the least. */
  usualMs: number;
  list: SharedRead<Listing<CinderVolume>>;
}

export class Volumes {
  /** By status: the waits for its end. */
  readonly #waits = new Map<string, StatusWaits>();
  readonly #cinder: Service;
  /**
   * A new leader may search for hundreds of owners at once. This lists the whole project when that is cheaper for
   * Cinder than one filtered request each, and otherwise gives `undefined`.
   */
  readonly #searches = new SharedRead(REST_BETWEEN_SEARCHES_MS, async ({ length }) => {
    if ((length - 1) * VOLUMES_PER_REQUEST <= this.#projectSize) return undefined;
    const { items, unreadable } = await this.list({}, { signal: UNINTERRUPTED });
    this.#projectSize = items.length;
    return unreadable.length > 0 ? undefined : items;
  });
  #projectSize = 0;

  constructor(cinder: Service) {
    this.#cinder = cinder;
  }

  /** `undefined` for a volume that is deleted, and just as well for one in another project. */
  async get(id: string, call: Call): Promise<CinderVolume | undefined> {
    const reply = await this.#cinder.find({ route: "/volumes/:id", ids: [id] }, OneVolume, call);
    return reply && this.from(reply.volume);
  }

  waitsFor(status: string): StatusWaits {
    const list = (): Promise<Listing<CinderVolume>> => this.list({ status }, { signal: UNINTERRUPTED });
    const waits = this.#waits.get(status) ?? {
      count: 0,
      usualMs: 0,
      list: new SharedRead(REST_BETWEEN_POLLS_MS, list),
    };
    this.#waits.set(status, waits);
    return waits;
  }

  /** Like `get`, for polling. When many volumes wait for one status to end, they share a list of those that have it. */
  async again({ id, status }: Pick<CinderVolume, "id" | "status">, call: Call): Promise<CinderVolume | undefined> {
    const { count, list } = this.waitsFor(status);
    const listed = count > MOST_POLLED_ONE_BY_ONE ? await list.get(undefined, call.signal) : undefined;
    return listed?.items.find((volume) => volume.id === id) ?? this.get(id, call);
  }

  /** A volume that is restored from a backup loses its mark for a while, so a copy is sought by its name too. */
  async ownedBy(owner: Owner, call: Call & Pick<FindCall, "isCopy">): Promise<CinderVolume[]> {
    const queries: Record<string, string>[] = [
      { metadata: JSON.stringify(markOf(owner)) },
      ...(call.isCopy ? [{ name: nameOf(owner) }] : []),
    ];
    const items = (await this.#searches.get(undefined, call.signal)) ?? (await this.#matchingAny(queries, call));
    return items.filter(({ marks }) => marks.owner?.tag === owner.tag && marks.owner.uid === owner.uid);
  }

  async list(query: Record<string, string>, call: Call): Promise<Listing<CinderVolume>> {
    const listing: Listing<CinderVolume> = { items: [], unreadable: [] };
    for (const raw of await listAll(this.#cinder, { route: "/volumes/detail", query }, "volumes", AnyItem, call)) {
      const { data } = Item.safeParse(raw);
      if (data) listing.items.push(this.from(data));
      else listing.unreadable.push({ id: raw.id, failure: unreadableVolume(raw.id) });
    }
    return listing;
  }

  from(item: z.infer<typeof Item>): CinderVolume {
    const changedAt = parseTime(item.updated_at ?? item.created_at);
    const sourceId = item.snapshot_id ?? item.source_volid ?? undefined;
    const described = { ...item, name: item.name ?? "", description: item.description ?? "", sourceId };
    return {
      id: item.id,
      name: item.name || item.id,
      status: item.status,
      bytes: item.size * GIB,
      marks: volumeMarks(described),
      pendingBackupId: pendingRestore(described)?.backupId,
      mayBeCopy: sourceId !== undefined && !(SOURCE_KEY in item.metadata),
      type: item.volume_type ?? undefined,
      zone: item.availability_zone ?? undefined,
      isMultiattach: item.multiattach ?? false,
      attachedTo: item.attachments.flatMap(({ server_id: server }) => server ?? []),
      attachmentIds: item.attachments.flatMap(({ attachment_id: id }) => id ?? []),
      unchangedForMs: this.#cinder.now() - changedAt || 0,
    };
  }

  async toVolume({ id, name, bytes, marks, zone }: CinderVolume, call: Call): Promise<Volume> {
    return { id, name, bytes, ...marks, zone, location: await this.#cinder.location(call), access: { kind: "disk" } };
  }

  async #matchingAny(queries: readonly Record<string, string>[], call: Call): Promise<CinderVolume[]> {
    const listings = await Promise.all(queries.map((query) => this.list(query, call)));
    const [unreadable] = listings.flatMap((listing) => listing.unreadable);
    if (unreadable) throw unreadable.failure;
    return [...new Map(listings.flatMap(({ items }) => items).map((volume) => [volume.id, volume])).values()];
  }
}

/** Cinder's times are in UTC, and do not say so. */
export function parseTime(text: string): number {
  return Date.parse(text.replace(/(T[\d:.]+)$/, "$1Z"));
}

function unreadableVolume(id: string): Failure {
  return new Failure("BadReply", `Cinder describes volume ${excerpt(id, 80)} in a form that Stowage cannot read`, {
    fix: `Look at it with \`openstack volume show\`, and report this as a bug with that output.`,
  });
}

export function missingVolume(id: string): Failure {
  return new Failure("NotFound", `Cinder has no volume ${id} in this project`, {
    fix: "Check that the Secret names the volume's project and region, and that nobody has deleted or transferred it.",
  });
}
