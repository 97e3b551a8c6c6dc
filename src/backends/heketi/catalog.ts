import * as z from "zod/mini";
import { mapLimited } from "../../base/async.ts";
import type { Owner, Volume } from "../backend.ts";
import type { Described, Kind } from "./kind.ts";
import { isNamedFor } from "./names.ts";
import { Id, listOf } from "./replies.ts";
import type { Session } from "./session.ts";
import { SharedRead } from "../shared-read.ts";

const PARALLEL_READS = 8;
/** A volume that does not answer properly should not hide the others, but a Heketi that is down ends the scan. */
const MOST_FAILED_READS = 8;

const Named = z.object({ name: z.string() });

export interface Search {
  accountedFor(id: string): boolean;
  signal: AbortSignal;
}

interface Scan {
  /** The names of the listed volumes, as far as they are known. */
  names: ReadonlyMap<string, string>;
  /** Errors that left names unread. */
  errors: unknown[];
}

/** Reads the volumes of one kind. Heketi lists only ids, so finding one by name means fetching the unknown ones. */
export class Catalog {
  readonly #session: Session;
  readonly #kind: Kind;
  readonly #scans = new SharedRead<Scan, Search>(20, (searches) => this.#scan(searches));
  /** A volume's name never changes. */
  #names = new Map<string, string>();

  constructor(session: Session, kind: Kind) {
    this.#session = session;
    this.#kind = kind;
  }

  describe(id: string, signal: AbortSignal): Promise<Described | undefined> {
    return this.#find(id, this.#kind.schema, signal);
  }

  async inspect(id: string, signal: AbortSignal): Promise<Volume | undefined> {
    const described = await this.describe(id, signal);
    return described?.isHosting ? undefined : described?.volume;
  }

  async nameOf(id: string, signal?: AbortSignal): Promise<string | undefined> {
    return (await this.#find(id, Named, signal))?.name;
  }

  async list(signal: AbortSignal): Promise<Volume[]> {
    return this.#inspectAll(await this.#ids(signal), signal);
  }

  /** The owner's volumes in a listing that begins after this call. */
  async search(owner: Owner, search: Search): Promise<Volume[]> {
    const { names, errors } = await this.#scans.get(search, search.signal);
    const ids: string[] = [];
    for (const [id, name] of names) if (isNamedFor(name, owner)) ids.push(id);
    const volumes = await this.#inspectAll(ids, search.signal);
    if (volumes.length === 0 && errors.length > 0) throw errors[0];
    return volumes;
  }

  async #scan(searches: readonly Search[]): Promise<Scan> {
    const names = new Map<string, string>();
    const errors: unknown[] = [];
    const unknown: string[] = [];
    for (const id of await this.#ids()) {
      const name = this.#names.get(id);
      if (name !== undefined) names.set(id, name);
      else if (!searches.every((search) => search.accountedFor(id))) unknown.push(id);
    }
    await mapLimited(unknown, PARALLEL_READS, async (id) => {
      if (errors.length >= MOST_FAILED_READS || searches.every(({ signal }) => signal.aborted)) return;
      const name = await this.nameOf(id).catch((error: unknown) => void errors.push(error));
      if (name !== undefined) names.set(id, name);
    });
    this.#names = names;
    return { names, errors };
  }

  async #inspectAll(ids: readonly string[], signal: AbortSignal): Promise<Volume[]> {
    const volumes = await mapLimited(ids, PARALLEL_READS, (id) => this.inspect(id, signal));
    return volumes.filter((volume) => volume !== undefined);
  }

  async #ids(signal?: AbortSignal): Promise<string[]> {
    const { name, collection } = this.#kind;
    const schema = z.object({ [collection]: listOf(Id) });
    const list = await this.#session.read({ step: `list ${name} volumes`, route: `/${collection}`, schema, signal });
    return list[collection] ?? [];
  }

  #find<T>(id: string, schema: z.ZodMiniType<T>, signal?: AbortSignal): Promise<T | undefined> {
    const { name, collection } = this.#kind;
    return this.#session.find({ step: `read ${name} volume ${id}`, route: `/${collection}/:id`, id, schema, signal });
  }
}
