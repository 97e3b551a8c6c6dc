import * as z from "zod/mini";
import { UNINTERRUPTED } from "../../base/async.ts";
import { asFailure, Failure, isOutage } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import type { BackendContext } from "../backend-type.ts";
import type { Call } from "../backend.ts";
import { Health } from "../shared/health.ts";
import { HttpClient, type HttpReply, type HttpRequest } from "../shared/http.ts";
import { SharedLogin, type RejectionLog } from "../shared/login.ts";
import type { Connection } from "./connection.ts";
import { LockedDisks } from "./locked-disks.ts";
import { ENGINE, failureOf, isExpiry } from "./replies.ts";
import { SignOn } from "./sign-on.ts";

const PROBE_TIMEOUT_MS = 10_000;
const NO_DISK = "00000000-0000-4000-8000-000000000000";

const HEADERS = {
  Accept: "application/json",
  "Content-Type": "application/json",
  Version: "4",
  // A filtered user is shown neither holders nor others' disks. Asking for no filter gets such a user refused
  // instead, so that an empty answer is always the truth.
  Filter: "false",
};

const Root = z.object({
  product_info: z.object({ version: z.object({ major: z.string(), minor: z.string(), build: z.string() }) }),
  time: z.optional(z.number()),
});

export interface EngineInfo {
  version: string;
  /** How far the engine's clock is ahead of ours. */
  skewMs?: number;
}

export interface ApiRequest {
  method?: HttpRequest["method"];
  /** Such as `/disks/:id`; each `:id` takes the next of `ids`. */
  route: string;
  ids?: readonly string[];
  query?: Record<string, string>;
  headers?: Record<string, string>;
  body?: object;
  timeoutMs?: number;
  /** Awaited after any login, straight before each sending. It throws to veto. */
  guard?(): Promise<void> | void;
}

/** The REST API of one engine, as one user. */
export class Engine {
  readonly connection: Connection;
  readonly lockedDisks: LockedDisks = new LockedDisks(this);
  readonly #http: HttpClient;
  readonly #signOn: SignOn;
  readonly #login: SharedLogin<string>;
  readonly #health = new Health(() => this.info({ signal: UNINTERRUPTED }));
  #known?: EngineInfo;

  constructor(connection: Connection, context: BackendContext, rejections?: RejectionLog) {
    this.connection = connection;
    this.#http = new HttpClient({
      product: ENGINE,
      origin: connection.origin,
      ca: connection.ca,
      insecure: connection.insecure,
      addressSetting: "the Secret's ovirt_url",
      caSetting: "the Secret's ovirt_ca_bundle",
      observe: (operation, result, seconds) => context.observe("ovirt", operation, result, seconds),
    });
    this.#signOn = new SignOn(connection, this.#http);
    this.#login = new SharedLogin(this.#signOn, rejections);
  }

  /** Makes no request while recent ones show that the engine answers; otherwise all callers share one. */
  async ready({ signal }: Call): Promise<EngineInfo> {
    await this.#health.require(signal);
    return this.#known ?? this.#health.probe(signal);
  }

  async info(call: Call): Promise<EngineInfo> {
    const request = { route: "/", timeoutMs: PROBE_TIMEOUT_MS };
    const reply = await this.#send(request, call);
    // The root crashes for a user with no administrator role. Any other route says what is wrong.
    if (reply.status === 500) await this.find({ ...request, route: "/disks/:id", ids: [NO_DISK] }, z.object({}), call);
    const { product_info, time } = this.#parse(request, reply, Root);
    const { major, minor, build } = product_info.version;
    return (this.#known = { version: `${major}.${minor}.${build}`, skewMs: time && time - Date.now() });
  }

  async read<T>(request: ApiRequest, schema: z.ZodMiniType<T>, call: Call): Promise<T> {
    return this.#parse(request, await this.#send(request, call), schema);
  }

  /** `undefined` only for the engine's own 404, which is empty or a fault. A proxy's page proves nothing. */
  async find<T>(request: ApiRequest, schema: z.ZodMiniType<T>, call: Call): Promise<T | undefined> {
    const reply = await this.#send(request, call);
    const isAbsent = reply.status === 404 && (reply.text === "" || /^\s*\{.*Entity not found/s.test(reply.text));
    return isAbsent ? undefined : this.#parse(request, reply, schema);
  }

  /** Resolves when the engine has accepted the change. Its reply shows the old state, so callers read afresh. */
  async change(request: ApiRequest, call: Call): Promise<void> {
    this.#parse(request, await this.#send(request, call), z.object({}));
  }

  #parse<T>(request: ApiRequest, reply: HttpReply, schema: z.ZodMiniType<T>): T {
    const value = reply.status < 300 ? parseJson(schema, reply.text) : undefined;
    if (value !== undefined) return value;
    throw this.#noted(request, failureOf(operationOf(request), reply, this.#signOn.quote));
  }

  #send(request: ApiRequest, { signal }: Call): Promise<HttpReply> {
    const send = async (token: string): Promise<HttpReply> => {
      await request.guard?.();
      const reply = await this.#exchange(request, token, signal);
      // A redirect leads to a sign-on page more often than not, so the next call starts with a new login.
      if (reply.headers.location && reply.status >= 300) this.#login.discard(token);
      if (reply.status < 300) this.#health.succeeded();
      else if (isExpiry(reply)) this.#health.failed();
      return reply;
    };
    return this.#login.use(signal, send, isExpiry);
  }

  async #exchange(request: ApiRequest, token: string, signal: AbortSignal): Promise<HttpReply> {
    const ids = [...(request.ids ?? [])];
    const path = request.route.replace(/:id/g, () => encodeURIComponent(ids.shift() ?? "")).replace(/^\/$/, "");
    const query = request.query ? `?${new URLSearchParams(request.query)}` : "";
    try {
      return await this.#http.send({
        method: request.method ?? "GET",
        path: `${this.connection.root}/api${path}${query}`,
        operation: operationOf(request),
        headers: { ...HEADERS, ...request.headers, Authorization: `Bearer ${token}` },
        body: request.body && JSON.stringify(request.body),
        timeoutMs: request.timeoutMs,
        signal,
      });
    } catch (error) {
      signal.throwIfAborted();
      throw this.#noted(request, asFailure(error));
    }
  }

  #noted(request: ApiRequest, failure: Failure): Failure {
    if (isOutage(failure) || failure.code === "BadReply") this.#health.failed();
    return request.method ? failure : failure.with({ outcome: "known" });
  }
}

function operationOf({ method = "GET", route }: ApiRequest): string {
  return `${method} ${route}`;
}

/** Older engines may damage a disk when a create is repeated. */
export function versionFailure({ version }: EngineInfo): Failure | undefined {
  if (version.localeCompare("4.4.7", "en", { numeric: true }) >= 0) return undefined;
  return new Failure("Refused", `the oVirt engine is version ${version}, on which a create cannot be safely retried`, {
    fix: "Upgrade the engine to 4.4.7 or later.",
  });
}
