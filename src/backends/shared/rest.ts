// JSON requests to a REST API, under a login that all callers share.
import * as z from "zod/mini";
import type { Failure } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import type { Call } from "../backend.ts";
import { Health } from "./health.ts";
import type { HttpClient, HttpReply, HttpRequest } from "./http.ts";
import type { SharedLogin } from "./login.ts";

export interface RestRequest {
  /** Absent for a GET. */
  method?: Exclude<HttpRequest["method"], "GET">;
  /** Such as `/disks/:id`; each `:id` takes the next of `ids`. */
  route: string;
  ids?: readonly string[];
  query?: Record<string, string>;
  headers?: Record<string, string>;
  body?: object;
  timeoutMs?: number;
  /** Runs after any login, just before each sending. If it throws, the request is not sent. */
  guard?(): Promise<void> | void;
}

/** Where a request goes. Its route is appended to `root`, and `headers` carry the session. */
export interface RestTarget {
  http: HttpClient;
  root: string;
  headers: Record<string, string>;
}

const ANY_OBJECT = z.object({});

export abstract class RestClient<Session, Info> {
  readonly health = new Health(() => this.probe());
  readonly #login: SharedLogin<Session>;

  constructor(login: SharedLogin<Session>) {
    this.#login = login;
  }

  /** A cheap request that shows that the address and the login work. */
  protected abstract probe(): Promise<Info>;
  protected abstract targetOf(request: RestRequest, session: Session): RestTarget;
  /** Whether the API refused the session before it did anything, so that the request can be sent again. */
  protected abstract isExpiry(reply: HttpReply): boolean;
  /** Whether the API itself says that the object does not exist. A proxy's 404 page does not count. */
  protected abstract isAbsent(reply: HttpReply): boolean;
  /** Classifies a reply that is not the expected success. */
  protected abstract failureOf(operation: string, reply: HttpReply): Failure;

  async read<T>(request: RestRequest, schema: z.ZodMiniType<T>, call: Call): Promise<T> {
    return this.parse(request, await this.send(request, call), schema);
  }

  async find<T>(request: RestRequest, schema: z.ZodMiniType<T>, call: Call): Promise<T | undefined> {
    const reply = await this.send(request, call);
    return this.isAbsent(reply) ? undefined : this.parse(request, reply, schema);
  }

  /** Resolves when the API has accepted the change. It may not have made it yet, so callers read the object again. */
  async change(request: RestRequest, call: Call): Promise<HttpReply> {
    const reply = await this.send(request, call);
    this.parse(request, reply, ANY_OBJECT);
    return reply;
  }

  /** Like `change`, but an object that does not exist is no failure. */
  async delete(request: RestRequest, call: Call): Promise<void> {
    await this.find({ ...request, method: "DELETE" }, ANY_OBJECT, call);
  }

  protected send(request: RestRequest, { signal }: Call): Promise<HttpReply> {
    const exchange = async (session: Session): Promise<HttpReply> => {
      const { http, root, headers } = this.targetOf(request, session);
      await request.guard?.();
      const sending = http.send({
        method: request.method ?? "GET",
        path: root + pathOf(request),
        operation: operationOf(request),
        headers: { Accept: "application/json", "Content-Type": "application/json", ...headers, ...request.headers },
        body: request.body && JSON.stringify(request.body),
        timeoutMs: request.timeoutMs,
        signal,
      });
      const reply = await sending.catch((error: unknown) => Promise.reject(this.health.noted(error)));
      if (reply.status < 300) this.health.succeeded();
      else if (this.isExpiry(reply)) this.health.failed();
      // A redirect usually leads to a sign-on page, so the next request starts with a new login.
      else if (reply.headers.location) this.#login.discard(session);
      return reply;
    };
    return this.#login.use(signal, exchange, (reply) => this.isExpiry(reply));
  }

  protected parse<T>(request: RestRequest, reply: HttpReply, schema: z.ZodMiniType<T>): T {
    // Only a change may be answered with no body. An empty answer to a listing must not pass for an empty list.
    const text = request.method ? reply.text || "{}" : reply.text;
    const value = reply.status < 300 ? parseJson(schema, text) : undefined;
    if (value !== undefined) return value;
    const failure = this.health.noted(this.failureOf(operationOf(request), reply));
    throw request.method || failure.outcome === "known" ? failure : failure.with({ outcome: "known" });
  }
}

function pathOf({ route, ids = [], query }: RestRequest): string {
  const rest = [...ids];
  const path = route.replace(/:id/g, () => encodeURIComponent(rest.shift() ?? "")).replace(/^\/$/, "");
  return query ? `${path}?${new URLSearchParams(query)}` : path;
}

function operationOf({ method, route }: RestRequest): string {
  return `${method ?? "GET"} ${route}`;
}
