// Requests to Cinder or Nova: at the catalog's address, with the shared token, in a microversion that both sides know.
import * as z from "zod/mini";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import { asFailure, Failure, isOutage } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import type { Call } from "../backend.ts";
import type { Health } from "../shared/health.ts";
import type { HttpReply, HttpRequest } from "../shared/http.ts";
import type { Cloud } from "./cloud.ts";
import { findEndpoint, type Session } from "./keystone.ts";
import { failureOf, isRefusal, requestIdOf, type Product } from "./replies.ts";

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

/** 3.27 has attachment records, and 3.42 grows a volume that is in use. */
export const CINDER: Api = {
  product: "Cinder",
  catalogTypes: ["block-storage", "volumev3"],
  name: "volume",
  major: 3,
  root: "v3",
  oldest: 27,
  newest: 42,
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

export interface ApiRequest {
  method?: HttpRequest["method"];
  /** Such as `/volumes/:id`; each `:id` takes the next of `ids`. */
  route: string;
  ids?: readonly string[];
  query?: Record<string, string>;
  body?: object;
  timeoutMs?: number;
  /** Awaited after any login, straight before each sending. It throws to veto. */
  guard?(): Promise<void> | void;
}

const DISCOVERY: ApiRequest = { route: "/", timeoutMs: 10_000 };

export class Service {
  readonly product: Product;
  readonly #api: Api;
  readonly #cloud: Cloud;
  readonly #health?: Health<unknown>;
  #microversion?: Promise<number>;
  #skewMs = 0;

  constructor(api: Api, cloud: Cloud, health?: Health<unknown>) {
    this.product = api.product;
    this.#api = api;
    this.#cloud = cloud;
    this.#health = health;
  }

  /** The service's own clock, by which its timestamps are to be read. */
  now(): number {
    return Date.now() + this.#skewMs;
  }

  /** Ids mean something only within a region, and a member sees only those of one project. */
  async location(call: Call): Promise<string> {
    const session = await this.#cloud.session(call);
    return `${findEndpoint(session, this.#cloud.connection, this.#api.catalogTypes).region}/${session.project.id}`;
  }

  /** The minor part of the version in use. */
  microversion({ signal }: Call): Promise<number> {
    return abortable(this.#microversion ?? this.discover({ signal: UNINTERRUPTED }), signal);
  }

  /** Asks the service which versions it has. */
  discover(call: Call): Promise<number> {
    this.#microversion = this.#negotiate(call);
    this.#microversion.catch(() => (this.#microversion = undefined));
    return this.#microversion;
  }

  async read<T>(request: ApiRequest, schema: z.ZodMiniType<T>, call: Call): Promise<T> {
    return this.#parse(request, await this.#send(request, await this.microversion(call), call), schema);
  }

  /** `undefined` only for the service's own 404. A proxy's page proves nothing. */
  find<T>(request: ApiRequest, schema: z.ZodMiniType<T>, call: Call): Promise<T | undefined> {
    return this.read(request, schema, call).catch((error) =>
      isRefusal(error, 404) ? undefined : Promise.reject(error),
    );
  }

  /** Resolves with the request's id once the service has accepted the change, which it then has yet to make. */
  async change(request: ApiRequest, call: Call): Promise<string | undefined> {
    const reply = await this.#send(request, await this.microversion(call), call);
    this.#parse(request, { ...reply, text: reply.text || "{}" }, z.object({}));
    return requestIdOf(reply);
  }

  async #negotiate(call: Call): Promise<number> {
    const { product, major, oldest, newest } = this.#api;
    const document = this.#parse(DISCOVERY, await this.#send(DISCOVERY, undefined, call), Versions);
    const offers = "versions" in document ? document.versions : [document.version];
    const minor = Number(offers.find(({ version }) => version.startsWith(`${major}.`))?.version.split(".")[1] ?? 0);
    if (minor >= oldest) return Math.min(minor, newest);
    throw new Failure("Refused", `${product} offers API version ${major}.${minor}; Stowage needs ${major}.${oldest}`, {
      fix: `Use a cloud that runs OpenStack Ocata or later, and whose catalog lists ${product}'s ${this.#api.root} API.`,
    });
  }

  #parse<T>(request: ApiRequest, reply: HttpReply, schema: z.ZodMiniType<T>): T {
    const value = reply.status < 300 ? parseJson(schema, reply.text) : undefined;
    if (value !== undefined) return value;
    // Behind a load balancer, some servers may be older than the one that was asked.
    if (reply.status === 406) this.#microversion = undefined;
    throw this.#noted(request, failureOf(this.product, operationOf(request), reply, this.#cloud.quote));
  }

  #send(request: ApiRequest, minor: number | undefined, call: Call): Promise<HttpReply> {
    const { name, major, catalogTypes } = this.#api;
    return this.#cloud.withToken(call, async (session) => {
      const { url } = findEndpoint(session, this.#cloud.connection, catalogTypes);
      const headers = { Accept: "application/json", "Content-Type": "application/json", "X-Auth-Token": session.token };
      await request.guard?.();
      try {
        const reply = await this.#cloud.clientFor(this.product, url).send({
          method: request.method ?? "GET",
          path: this.#pathOf(request, url, session),
          operation: operationOf(request),
          headers: minor === undefined ? headers : { ...headers, "OpenStack-API-Version": `${name} ${major}.${minor}` },
          body: request.body && JSON.stringify(request.body),
          timeoutMs: request.timeoutMs,
          signal: call.signal,
        });
        if (reply.status < 300) this.#health?.succeeded();
        this.#skewMs = Date.parse(reply.headers.date ?? "") - Date.now() || 0;
        return reply;
      } catch (error) {
        call.signal.throwIfAborted();
        throw this.#noted(request, asFailure(error));
      }
    });
  }

  /** A catalog's address may end in a version, in a version and a project, or in neither. */
  #pathOf(request: ApiRequest, { pathname }: URL, { project }: Session): string {
    const [, prefix, version, rest] = /^(.*?)(?:\/(v\d[\d.]*)(\/[^/]+)?)?\/*$/.exec(pathname) ?? [];
    const root = `${prefix}/${this.#api.root}`;
    if (request === DISCOVERY) return `${root}/`;
    const scope = version || this.#api === NOVA ? (rest ?? "") : `/${encodeURIComponent(project.id)}`;
    const ids = [...(request.ids ?? [])];
    const route = request.route.replace(/:id/g, () => encodeURIComponent(ids.shift() ?? ""));
    return root + scope + route + (request.query ? `?${new URLSearchParams(request.query)}` : "");
  }

  #noted(request: ApiRequest, failure: Failure): Failure {
    if (isOutage(failure) || failure.code === "BadReply") this.#health?.failed();
    return request.method || failure.outcome === "known" ? failure : failure.with({ outcome: "known" });
  }
}

function operationOf({ method = "GET", route }: ApiRequest): string {
  return `${method} ${route}`;
}
