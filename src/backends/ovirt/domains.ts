import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import { excerpt } from "../../base/text.ts";
import type { Call } from "../backend.ts";
import { badParameter } from "../shared/parameters.ts";
import type { Engine } from "./engine.ts";
import { findById, Flag, Integer, Links } from "./resources.ts";

/** Long enough for a batch of claims to share one list. */
const LIST_LIFETIME_MS = 5_000;

const DomainReply = z.object({
  id: z.string(),
  name: z.string(),
  // A managed block storage domain has none.
  type: z.optional(z.string()),
  storage: z.optional(z.object({ type: z.optional(z.string()) })),
  // Outside a data center's own list, the only status shown is `unattached`.
  status: z.optional(z.string()),
  external_status: z.optional(z.string()),
  supports_discard: Flag,
  wipe_after_delete: Flag,
  available: z.optional(Integer),
  critical_space_action_blocker: z.optional(Integer),
  data_centers: z.optional(z.object({ data_center: Links })),
});
const DomainsReply = z.object({ storage_domain: z.optional(z.array(DomainReply)) });

export interface Domain {
  id: string;
  name: string;
  isBlock: boolean;
  isGluster: boolean;
  /** No outside monitor has told the engine of a fault. */
  isHealthy: boolean;
  supportsDiscard: boolean;
  wipesByDefault: boolean;
  dataCenterId?: string;
  freeBytes?: number;
  /** The engine creates no disk while less than this is free. */
  reserveBytes: number;
}

export class Domains {
  readonly #engine: Engine;
  readonly #recent = new LRUCache({
    max: 1,
    ttl: LIST_LIFETIME_MS,
    ignoreFetchAbort: true,
    fetchMethod: () => this.#list(),
  });

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** By name or id. The name is compared here, since the engine's search would read it as a query. */
  async named(name: string, call: Call): Promise<Domain> {
    const domains = await this.all(call);
    const domain = pick(domains, name);
    if (domain) return domain;
    // The operator may be about to add the domain, and the retry should then see it.
    this.#recent.clear();
    throw noSuchDomain(domains, name);
  }

  all({ signal }: Call): Promise<Domain[]> {
    return abortable(this.#recent.forceFetch("all"), signal);
  }

  async statusOf({ id, dataCenterId = "" }: Domain, call: Call): Promise<string> {
    const request = { route: "/datacenters/:id/storagedomains/:id", ids: [dataCenterId, id] };
    return (await findById(this.#engine, request, DomainReply, call))?.status ?? "unattached";
  }

  /** An engine forgets the disks of a domain that is detached or removed, although their data is still there. */
  async requireAttached(id: string, diskId: string, call: Call): Promise<void> {
    const domain = await findById(this.#engine, { route: "/storagedomains/:id", ids: [id] }, DomainReply, call);
    if (domain && domain.status !== "unattached") return;
    const unseen = `the oVirt engine has neither disk ${diskId} nor its storage domain ${id}`;
    throw new Failure("NotFound", `${unseen.trim()}, so it cannot show that the disk is gone`, {
      fix: "Check that ovirt_url names the engine that made the disk, or attach that domain and import its disks.",
    });
  }

  async #list(): Promise<Domain[]> {
    const shared = { signal: UNINTERRUPTED };
    const { storage_domain = [] } = await this.#engine.read({ route: "/storagedomains" }, DomainsReply, shared);
    return storage_domain
      .filter(({ type }) => type === "data")
      .map((reply) => ({
        id: reply.id,
        name: reply.name,
        isBlock: reply.storage?.type === "iscsi" || reply.storage?.type === "fcp",
        isGluster: reply.storage?.type === "glusterfs",
        isHealthy: ["ok", "info"].includes(reply.external_status ?? "ok"),
        supportsDiscard: reply.supports_discard,
        wipesByDefault: reply.wipe_after_delete,
        dataCenterId: reply.data_centers?.data_center?.[0]?.id,
        freeBytes: reply.available,
        reserveBytes: (reply.critical_space_action_blocker ?? 0) * GIB,
      }));
  }
}

function pick(domains: readonly Domain[], typed: string): Domain | undefined {
  const alike = domains.filter(({ id, name }) => [id, name.toLowerCase()].includes(typed.toLowerCase()));
  return alike.length === 1 ? alike[0] : alike.find(({ name }) => name === typed);
}

function noSuchDomain(domains: readonly Domain[], typed: string): Failure {
  const names = domains.map(({ name }) => name).sort();
  return badParameter(
    `the oVirt engine has no data storage domain named "${excerpt(typed, 80)}"`,
    names.length > 0
      ? `Set storageDomainName to one of: ${excerpt(names.join(", "))}.`
      : "Add a data domain to the engine, and name it in storageDomainName.",
  );
}
