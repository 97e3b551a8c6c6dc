// The tags that put hosts into zones, and that prefer datastores for them. vCenter keeps them behind a REST API with a login of its own.
import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { abortable, mapLimited, UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import type { Call } from "../backend.ts";
import type { HttpRequest } from "../shared/http.ts";
import { labelValue } from "../shared/labels.ts";
import { readAll, readObjects } from "./properties.ts";
import { ref } from "./shapes.ts";
import type { Vcenter } from "./vcenter.ts";
import type { Ref } from "./xml.ts";

const LIFETIME_MS = 60_000;
const PARALLEL_READS = 4;
/** A tag of this category, on a datastore, has the name of a zone's tag. */
const PREFERRED = "cns.vmware.topology-preferred-datastores";
const Child = z.object({ parent: z.optional(ref) });
const Attached = z.array(
  z.object({ object_id: z.object({ id: z.string() }), tag_ids: z.nullish(z.array(z.string())) }),
);
const Tag = z.object({ name: z.string(), category_id: z.string() });
const Category = z.object({ name: z.string() });

type Labels = Record<string, string>;
/** `value` is the tag's name, as a label would have it. */
type TagsById = Map<string, { category: string; value: string }[]>;
interface Tagged {
  hosts: Map<string, Labels>;
  datastores: Map<string, string[]>;
}
type Send = <T>(method: HttpRequest["method"], route: string, schema: z.ZodMiniType<T>, extra?: Extra) => Promise<T>;
interface Extra {
  id?: string;
  body?: object;
}

export class Tags {
  readonly #vcenter: Vcenter;
  readonly #tagged = new LRUCache({
    max: 1,
    ttl: LIFETIME_MS,
    fetchMethod: () => this.#read({ signal: UNINTERRUPTED }),
  });

  constructor(vcenter: Vcenter) {
    this.#vcenter = vcenter;
  }

  /** By host id. A host has the tags of its cluster, folders and datacenter, and the nearest wins. */
  async labelsOfHosts(call: Call): Promise<ReadonlyMap<string, Labels>> {
    return (await this.#recent(call)).hosts;
  }

  /** By datastore id, the zones that prefer it. */
  async preferredDatastores(call: Call): Promise<ReadonlyMap<string, readonly string[]>> {
    return (await this.#recent(call)).datastores;
  }

  async #recent({ signal }: Call): Promise<Tagged> {
    if (this.#vcenter.connection.zoneCategories.length === 0) return { hosts: new Map(), datastores: new Map() };
    return abortable(this.#tagged.forceFetch("all"), signal);
  }

  async #read(call: Call): Promise<Tagged> {
    // The SOAP reads come first, so that a wrong password is not also tried at the tagging service, which would count
    // as a second failed login.
    const hosts = await readAll(this.#vcenter, { type: "HostSystem", properties: Child }, call);
    const entities = new Map<string, { ref: Ref; parent?: Ref }>();
    for (let level = hosts; level.length > 0;) {
      for (const entity of level) entities.set(entity.ref.id, entity);
      const parents = level.flatMap(({ parent }) => (parent && !entities.has(parent.id) ? parent : []));
      level = await readObjects(this.#vcenter, { type: "ManagedEntity", properties: Child }, parents, call);
    }
    const datastores = await readAll(this.#vcenter, { type: "Datastore", properties: Child }, call);
    const objects = [...entities.values(), ...datastores].map((one) => one.ref);
    const tags = await this.#loggedIn((send) => this.#tagsOn(objects, send));
    const own = (id: string): Labels =>
      Object.fromEntries(
        this.#vcenter.connection.zoneCategories.flatMap(({ category, label }) =>
          (tags.get(id) ?? []).filter((tag) => tag.category === category).map(({ value }) => [label, value]),
        ),
      );
    const inherited = (id: string | undefined): Labels =>
      id === undefined ? {} : { ...inherited(entities.get(id)?.parent?.id), ...own(id) };
    const preferring = datastores.flatMap(({ ref: { id } }) => {
      const zones = (tags.get(id) ?? []).filter(({ category }) => category === PREFERRED).map(({ value }) => value);
      return zones.length > 0 ? [[id, zones] as const] : [];
    });
    return {
      hosts: new Map(hosts.map((host) => [host.ref.id, inherited(host.ref.id)])),
      datastores: new Map(preferring),
    };
  }

  async #tagsOn(objects: readonly Ref[], send: Send): Promise<TagsById> {
    const body = { object_ids: objects.map(({ type, id }) => ({ type, id })) };
    const route = "tagging/tag-association?~action=list-attached-tags-on-objects";
    const attached = (await send("POST", route, z.nullish(Attached), { body })) ?? [];
    const tags = await mapLimited(new Set(attached.flatMap((one) => one.tag_ids ?? [])), PARALLEL_READS, async (id) => {
      const tag = await send("GET", "tagging/tag", Tag, { id });
      const { name } = await send("GET", "tagging/category", Category, { id: tag.category_id });
      return [id, { category: name, value: labelValue(tag.name) }] as const;
    });
    const byId = new Map(tags);
    return new Map(attached.map((one) => [one.object_id.id, (one.tag_ids ?? []).flatMap((id) => byId.get(id) ?? [])]));
  }

  async #loggedIn<T>(work: (send: Send) => Promise<T>): Promise<T> {
    const { user, password } = this.#vcenter.connection;
    const login = { Authorization: `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}` };
    const session = await this.#sender(login)("POST", "session", z.string());
    const send = this.#sender({ "vmware-api-session-id": session });
    return work(send).finally(() => send("DELETE", "session", z.unknown()).catch(() => undefined));
  }

  #sender(credentials: Record<string, string>): Send {
    return async (method, route, schema, { id, body } = {}) => {
      const operation = `${method} ${route.split("?")[0]}`;
      const reply = await this.#vcenter.http.send({
        method,
        path: `/rest/com/vmware/cis/${route}${id ? `/id:${encodeURIComponent(id)}` : ""}`,
        operation,
        isRead: true,
        headers: { ...credentials, "Content-Type": "application/json" },
        body: body && JSON.stringify(body),
      });
      const parsed = reply.status === 200 && parseJson(z.object({ value: schema }), reply.text);
      if (parsed) return (parsed as { value: z.infer<typeof schema> }).value;
      throw new Failure("BadReply", `vCenter's tagging service answered ${operation} with HTTP ${reply.status}`, {
        fix: "Check that it runs, and that the user may read tags. To do without zones, remove [Labels] from csi-vsphere.conf.",
      });
    };
  }
}
