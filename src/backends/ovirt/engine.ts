import * as z from "zod/mini";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { BackendContext } from "../backend-type.ts";
import type { Call } from "../backend.ts";
import { HttpClient, type HttpReply } from "../shared/http.ts";
import { SharedLogin, type RejectionLog } from "../shared/login.ts";
import { RestClient, type RestRequest, type RestTarget } from "../shared/rest.ts";
import type { Connection } from "./connection.ts";
import { ENGINE, failureOf } from "./replies.ts";
import { SignOn } from "./sign-on.ts";

const PROBE_TIMEOUT_MS = 10_000;
const NO_DISK = "00000000-0000-4000-8000-000000000000";

const Root = z.object({
  product_info: z.object({ version: z.object({ major: z.string(), minor: z.string(), build: z.string() }) }),
  time: z.optional(z.number()),
});

export interface EngineInfo {
  version: string;
  /** How far the engine's clock is ahead of ours. */
  skewMs?: number;
}

/** The REST API of one engine, as one user. */
export class Engine extends RestClient<string, EngineInfo> {
  readonly connection: Connection;
  readonly #http: HttpClient;
  readonly #signOn: SignOn;
  #known?: EngineInfo;

  constructor(connection: Connection, context: BackendContext, rejections?: RejectionLog) {
    const http = new HttpClient({
      product: ENGINE,
      origin: connection.origin,
      ca: connection.ca,
      insecure: connection.insecure,
      addressSetting: "the Secret's ovirt_url",
      caSetting: "the Secret's ovirt_ca_bundle",
      observe: (operation, result, seconds) => context.observe("ovirt", operation, result, seconds),
    });
    const signOn = new SignOn(connection, http);
    super(new SharedLogin(signOn, rejections));
    [this.connection, this.#http, this.#signOn] = [connection, http, signOn];
  }

  /** Makes no request while recent ones show that the engine answers; otherwise all callers share one. */
  async ready({ signal }: Call): Promise<EngineInfo> {
    await this.health.require(signal);
    return this.#known ?? this.health.probe(signal);
  }

  async info(call: Call): Promise<EngineInfo> {
    const request = { route: "/", timeoutMs: PROBE_TIMEOUT_MS };
    const reply = await this.send(request, call);
    // The API's root answers 500 to a user with no administrator role. Any other route says what is wrong.
    if (reply.status === 500) await this.find({ ...request, route: "/disks/:id", ids: [NO_DISK] }, z.object({}), call);
    const { product_info, time } = this.parse(request, reply, Root);
    const { major, minor, build } = product_info.version;
    return (this.#known = { version: `${major}.${minor}.${build}`, skewMs: time && time - Date.now() });
  }

  protected probe(): Promise<EngineInfo> {
    return this.info({ signal: UNINTERRUPTED });
  }

  protected targetOf(_request: RestRequest, token: string): RestTarget {
    // The engine hides holders and other users' disks from a filtered user, so an empty answer would prove nothing.
    // With `Filter: false` it refuses such a user instead.
    const headers = { Version: "4", Filter: "false", Authorization: `Bearer ${token}` };
    return { http: this.#http, root: `${this.connection.root}/api`, headers };
  }

  protected isExpiry({ status, text }: HttpReply): boolean {
    return status === 401 || (status === 400 && /User is not logged in/i.test(text));
  }

  protected isAbsent({ status, text }: HttpReply): boolean {
    return status === 404 && (text === "" || /^\s*\{.*Entity not found/s.test(text));
  }

  protected failureOf(operation: string, reply: HttpReply): Failure {
    return failureOf(operation, reply, this.#signOn.quote);
  }
}

/** Older engines may damage a disk when a create is repeated. */
export function versionFailure({ version }: EngineInfo): Failure | undefined {
  if (version.localeCompare("4.4.7", "en", { numeric: true }) >= 0) return undefined;
  return new Failure("Refused", `the oVirt engine is version ${version}, on which a create cannot be safely retried`, {
    fix: "Upgrade the engine to 4.4.7 or later.",
  });
}
