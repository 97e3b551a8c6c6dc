// Requests to Cinder or Nova: at the catalog's address, with the shared token, in a microversion that both sides know.
import * as z from "zod/mini";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import type { HttpReply } from "../shared/http.ts";
import { RestClient, type RestRequest, type RestTarget } from "../shared/rest.ts";
import { findEndpoint, type Keystone, type Session } from "./keystone.ts";
import { failureOf, faultIn, type Product } from "./replies.ts";

interface Api {
  product: Product;
  catalogTypes: readonly string[];
  /** Its name in the version header. */
  name: string;
  major: number;
  /** The first part of every path. */
  root: string;
  /** The microversions that Stowage can use. */
  oldest: number;
  newest: number;
}

/** 3.27 has attachment records, 3.42 grows a volume that is in use, and 3.51 has all that backups need. */
export const CINDER: Api = {
  product: "Cinder",
  catalogTypes: ["block-storage", "volumev3"],
  name: "volume",
  major: 3,
  root: "v3",
  oldest: 27,
  newest: 51,
};
/** 2.21 remembers deleted servers, 2.60 has multiattach, and 2.84 may say why an action failed. */
export const NOVA: Api = {
  product: "Nova",
  catalogTypes: ["compute"],
  name: "compute",
  major: 2,
  root: "v2.1",
  oldest: 21,
  newest: 84,
};

const Version = z.object({ version: z.string() });
const Versions = z.union([z.object({ version: Version }), z.object({ versions: z.array(Version) })]);

const DISCOVERY: RestRequest = { route: "/", timeoutMs: 10_000 };

export class Service extends RestClient<Session, number> {
  readonly #api: Api;
  readonly #keystone: Keystone;
  #microversion?: Promise<number>;
  #skewMs = 0;

  constructor(api: Api, keystone: Keystone) {
    super(keystone.login);
    this.#api = api;
    this.#keystone = keystone;
  }

  /** The service's own clock, by which its timestamps are to be read. */
  now(): number {
    return Date.now() + this.#skewMs;
  }

  /** Ids mean something only within a region, and a member sees only those of one project. */
  async location({ signal }: Call): Promise<string> {
    const session = await this.#keystone.login.session(signal);
    return `${findEndpoint(session, this.#keystone.connection, this.#api.catalogTypes).region}/${session.project.id}`;
  }

  /** The minor part of the version in use. */
  microversion({ signal }: Call): Promise<number> {
    return abortable(this.#microversion ?? this.probe(), signal);
  }

  /** Asks the service which versions it has. */
  discover(call: Call): Promise<number> {
    this.#microversion = this.#negotiate(call);
    this.#microversion.catch(() => (this.#microversion = undefined));
    return this.#microversion;
  }

  async #negotiate(call: Call): Promise<number> {
    const { product, major, oldest, newest } = this.#api;
    const document = this.parse(DISCOVERY, await super.send(DISCOVERY, call), Versions);
    const offers = "versions" in document ? document.versions : [document.version];
    const minor = Number(offers.find(({ version }) => version.startsWith(`${major}.`))?.version.split(".")[1] ?? 0);
    if (minor >= oldest) return Math.min(minor, newest);
    throw new Failure("Refused", `${product} offers API version ${major}.${minor}; Stowage needs ${major}.${oldest}`, {
      fix: `Use a cloud that runs OpenStack Ocata or later, and whose catalog lists ${product}'s ${this.#api.root} API.`,
    });
  }

  protected probe(): Promise<number> {
    return this.discover({ signal: UNINTERRUPTED });
  }

  protected override async send(request: RestRequest, call: Call): Promise<HttpReply> {
    const { name, major } = this.#api;
    const headers = { "OpenStack-API-Version": `${name} ${major}.${await this.microversion(call)}` };
    const reply = await super.send({ ...request, headers }, call);
    this.#skewMs = Date.parse(reply.headers.date ?? "") - Date.now() || 0;
    // Behind a load balancer, some servers may be older than the one that gave the version, so it is asked for again.
    if (reply.status === 406) this.#microversion = undefined;
    return reply;
  }

  /** A catalog's address may end in a version, in a version and a project, or in neither. */
  protected targetOf(request: RestRequest, session: Session): RestTarget {
    const { url } = findEndpoint(session, this.#keystone.connection, this.#api.catalogTypes);
    const [, prefix, version, rest = ""] = /^(.*?)(?:\/(v\d[\d.]*)(\/[^/]+)?)?\/*$/.exec(url.pathname) ?? [];
    const project = version || this.#api === NOVA ? rest : `/${encodeURIComponent(session.project.id)}`;
    return {
      http: this.#keystone.clientFor(this.#api.product, url),
      root: `${prefix}/${this.#api.root}${request === DISCOVERY ? "/" : project}`,
      headers: { "X-Auth-Token": session.token },
    };
  }

  protected isExpiry({ status }: HttpReply): boolean {
    return status === 401;
  }

  protected isAbsent(reply: HttpReply): boolean {
    return reply.status === 404 && faultIn(reply) !== undefined;
  }

  protected failureOf(operation: string, reply: HttpReply): Failure {
    return failureOf(this.#api.product, operation, reply, this.#keystone.quote);
  }
}
