import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { mapLimited } from "../../base/async.ts";
import { Failure, isOutage } from "../../base/failure.ts";
import type { FindCall, ListCall, Listing, Owner, Volume } from "../backend.ts";
import { SharedRead } from "../shared/shared-read.ts";
import type { Described, Kind } from "./kind.ts";
import { isNamedFor } from "./names.ts";
import { Id, isDamagedRecord, isIdNotFound, listOf } from "./replies.ts";
import type { Read, Session } from "./session.ts";

const PARALLEL_READS = 8;
/**
 * One volume that cannot be read must not hide the others, but this many failures mean that Heketi is down, and end the
 * scan.
 */
const MOST_FAILED_READS = 8;
/** A listing costs Heketi in proportion to its length, so a longer one is reused for a longer time. */
const LISTING_LIFETIME_MS = { least: 250, perVolume: 1 };
const LISTING_PATIENCE_MS = 500;
const REMEMBERED_CREATES = 1_000;

const Named = z.object({ name: z.string() });

interface Scan {
  /** The names of the listed volumes, as far as they are known. */
  names: ReadonlyMap<string, string>;
  unread: { id: string; error: unknown; isDamaged: boolean }[];
}

/** Reads the volumes of one kind. Heketi lists only ids, so finding one by name means fetching the unknown ones. */
export class Catalog {
  readonly #session: Session;
  readonly #kind: Kind;
  readonly #scans = new SharedRead<Scan, FindCall>(20, (searches) => this.#scan(searches));
  /** Names by id. They can be cached, because a volume's name never changes. */
  #names = new Map<string, string>();
  #listing?: { ids: Promise<ReadonlySet<string>>; until: number };
  /** By owner uid, the volumes that existed before its latest create was sent. */
  readonly #existedBefore = new LRUCache<string, ReadonlySet<string>>({ max: REMEMBERED_CREATES, ttl: 3_600_000 });

  constructor(session: Session, kind: Kind) {
    this.#session = session;
    this.#kind = kind;
  }

  describe(id: string, signal: AbortSignal): Promise<Described | undefined> {
    return this.#session.find(this.#read(id, this.#kind.schema, signal));
  }

  async get(id: string, signal: AbortSignal): Promise<Volume | undefined> {
    const described = await this.describe(id, signal);
    return described?.isHosting ? undefined : described?.volume;
  }

  async list({ signal, count }: ListCall): Promise<Listing<Volume>> {
    const unreadable: Listing<Volume>["unreadable"] = [];
    const ids = await this.#ids(signal);
    let begun = 0;
    const volumes = await mapLimited(ids, PARALLEL_READS, (id) => {
      count?.(++begun, ids.length);
      return this.get(id, signal).catch((error: unknown) => {
        if (!(error instanceof Failure) || isOutage(error)) throw error;
        return void unreadable.push({ id, failure: error });
      });
    });
    return { items: volumes.filter((volume) => volume !== undefined), unreadable };
  }

  /** Call it before a create. A volume that existed then is not that create's, even if its name cannot be read. */
  async noteExisting({ uid }: Owner): Promise<void> {
    if (!this.#listing || performance.now() > this.#listing.until) {
      const ids = this.#ids(AbortSignal.timeout(LISTING_PATIENCE_MS)).catch(() => []);
      const listing = { ids: ids.then((listed) => new Set(listed)), until: Infinity };
      const { least, perVolume } = LISTING_LIFETIME_MS;
      void ids.then(({ length }) => (listing.until = performance.now() + Math.max(least, length * perVolume)));
      this.#listing = listing;
    }
    this.#existedBefore.set(uid, await this.#listing.ids);
  }

  /** The owner's volumes in a listing that begins after this call. */
  async search(owner: Owner, call: FindCall): Promise<Volume[]> {
    const { names, unread } = await this.#scans.get(call, call.signal);
    const ids: string[] = [];
    for (const [id, name] of names) if (isNamedFor(name, owner)) ids.push(id);
    const found = await mapLimited(ids, PARALLEL_READS, (id) => this.get(id, call.signal));
    const volumes = found.filter((volume) => volume !== undefined);
    const older = this.#existedBefore.get(owner.uid);
    // A damaged record blocks the search only if it could be the volume of an earlier create. Otherwise one damaged
    // volume would stop every claim.
    const doubt = unread.find(({ id, isDamaged }) => !isDamaged || (call.earlier && !older?.has(id)));
    if (volumes.length === 0 && doubt) throw doubt.error;
    return volumes;
  }

  async #scan(searches: readonly FindCall[]): Promise<Scan> {
    const names = new Map<string, string>();
    const unread: Scan["unread"] = [];
    const unknown: string[] = [];
    for (const id of await this.#ids()) {
      const name = this.#names.get(id);
      if (name !== undefined) names.set(id, name);
      else if (!searches.every((search) => search.isRecorded(id))) unknown.push(id);
    }
    let failures = 0;
    await mapLimited(unknown, PARALLEL_READS, async (id) => {
      if (failures >= MOST_FAILED_READS || searches.every(({ signal }) => signal.aborted)) return;
      const read = this.#read(id, Named);
      let isDamaged = false;
      try {
        const reply = await this.#session.send(read);
        isDamaged = isDamagedRecord(reply);
        if (!isIdNotFound(reply)) names.set(id, this.#session.parse(reply, read).name);
      } catch (error) {
        if (!isDamaged) failures++;
        unread.push({ id, error, isDamaged });
      }
    });
    this.#names = names;
    return { names, unread };
  }

  async #ids(signal?: AbortSignal): Promise<string[]> {
    const { name, collection } = this.#kind;
    const schema = z.object({ [collection]: listOf(Id) });
    const list = await this.#session.read({ step: `list ${name} volumes`, route: `/${collection}`, schema, signal });
    return list[collection] ?? [];
  }

  #read<T>(id: string, schema: z.ZodMiniType<T>, signal?: AbortSignal): Read<T> {
    const { name, collection } = this.#kind;
    return { step: `read ${name} volume ${id}`, route: `/${collection}/:id`, id, schema, signal };
  }
}
