import { createHash, createSecretKey, type KeyObject } from "node:crypto";
import jwt from "jsonwebtoken";
import type * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import { DeadlineMissed } from "../shared/deadline.ts";
import { Health } from "../shared/health.ts";
import { HttpClient, type HttpTarget } from "../shared/http.ts";
import { expiryOf, type ServerClock } from "./clock.ts";
import { CHECK_ADDRESS, diagnose, UNTIMELY_TOKEN } from "./diagnosis.ts";
import { CA_KEY, type Login } from "./login.ts";
import { ClusterList, describeMisfit, ID_PATTERN, isIdNotFound, mayBeHeketis, type Reply } from "./replies.ts";

const TOKEN_LIFE_MS = 10_000;
const REQUEST_TIMEOUT_MS = 15_000;
const PROBE_TIMEOUT_MS = 5_000;

export interface Request {
  method?: "GET" | "POST" | "DELETE";
  /** Such as `/volumes/:id`. */
  route: string;
  id?: string;
  body?: object;
  /** On Heketi's clock. The request is neither sent nor accepted after it. */
  deadline?: number;
  timeoutMs?: number;
  signal?: AbortSignal;
  /** Awaited before the request is sent again. */
  confirm?(): Promise<void>;
}

export interface Read<T> extends Request {
  /** Completes "could not …". */
  step: string;
  schema: z.ZodMiniType<T>;
}

/** Signed requests to one Heketi with one login. */
export class Session {
  readonly url: string;
  readonly clock: ServerClock;
  readonly #login: Login;
  readonly #key: KeyObject | undefined;
  readonly #prefix: string;
  readonly #http: HttpClient;
  readonly health = new Health(() => {
    const step = `log in to Heketi at ${this.url}`;
    return this.read({ step, route: "/clusters", schema: ClusterList, timeoutMs: PROBE_TIMEOUT_MS });
  });

  constructor(url: string, login: Login, clock: ServerClock, observe: HttpTarget["observe"]) {
    const { origin } = new URL(url);
    this.url = url;
    this.clock = clock;
    this.#login = login;
    this.#key = login.key ? createSecretKey(Buffer.from(login.key)) : undefined;
    this.#prefix = url.slice(origin.length);
    this.#http = new HttpClient({
      product: "Heketi",
      origin,
      ca: login.ca,
      insecure: login.insecure,
      addressSetting: "the class's resturl",
      caSetting: `"${CA_KEY}" of ${login.source}`,
      observe,
    });
  }

  /** Resolves with any HTTP reply. */
  async send(request: Request): Promise<Reply> {
    const reply = await this.#exchange(request);
    if (reply.status !== 401 || !UNTIMELY_TOKEN.test(reply.text)) return reply;
    // The refusal's Date header has corrected our clock, and Heketi did nothing, so the request is sent again with a
    // new token.
    await request.confirm?.();
    return this.#exchange(request);
  }

  async read<T>(read: Read<T>): Promise<T> {
    return this.parse(await this.send(read), read);
  }

  /** Like `read`, with `undefined` for Heketi's own "Id not found". */
  async find<T>(read: Read<T>): Promise<T | undefined> {
    const reply = await this.send(read);
    return isIdNotFound(reply) ? undefined : this.parse(reply, read);
  }

  parse<T>(reply: Reply, { step, schema }: Read<T>): T {
    if (reply.status !== 200) throw this.diagnose(reply, step).with({ outcome: "known" });
    const value = parseJson(schema, reply.text);
    if (value !== undefined) return value;
    this.health.failed();
    const problem = describeMisfit(reply.text, schema);
    throw new Failure("BadReply", `could not ${step}: ${reply.operation} answered with ${problem}`, {
      fix: CHECK_ADDRESS,
    });
  }

  diagnose(reply: Reply, step: string): Failure {
    return diagnose(reply, step, this.#login);
  }

  /** The id in a Location header that points into `collection`. Nothing else of the header is ever used. */
  idIn({ headers: { location } }: Reply, collection: string): string | undefined {
    if (!location || !URL.canParse(location, this.url)) return undefined;
    const { pathname } = new URL(location, this.url);
    const id = pathname.slice(pathname.lastIndexOf("/") + 1);
    return ID_PATTERN.test(id) && pathname.endsWith(`${collection}/${id}`) ? id : undefined;
  }

  async #exchange({ method = "GET", route, id, body, deadline, timeoutMs, signal }: Request): Promise<Reply> {
    const operation = `${method} ${route}`;
    const path = id === undefined ? route : route.replace(":id", checkedId(id));
    if (deadline !== undefined && this.clock.now() > deadline) throw new DeadlineMissed("Heketi");
    const headers = {
      ...this.#authorization(method, path, deadline),
      ...(body && { "content-type": "application/json" }),
    };
    const sentAt = Date.now();
    try {
      const reply = await this.#http.send({
        method,
        path: this.#prefix + path,
        operation,
        headers,
        body: body && JSON.stringify(body),
        timeoutMs: timeoutMs ?? REQUEST_TIMEOUT_MS,
        signal,
      });
      const date = Date.parse(reply.headers.date ?? "");
      const fromHeketi = mayBeHeketis(reply);
      if (fromHeketi && date) this.clock.observe(date, sentAt);
      if (!fromHeketi || reply.status === 401) this.health.failed();
      else if (reply.status < 300) this.health.succeeded();
      return { ...reply, operation, date: date || this.clock.now() };
    } catch (error) {
      throw this.health.noted(error);
    }
  }

  /**
   * The token signs the path without resturl's prefix, because a proxy strips that before Heketi checks the signature.
   */
  #authorization(method: string, path: string, deadline: number | undefined): Record<string, string> {
    if (!this.#key) return {};
    const now = this.clock.now();
    const claims = {
      iss: this.#login.user,
      iat: Math.floor(now / 1000),
      exp: expiryOf(deadline ?? now + TOKEN_LIFE_MS),
      qsh: createHash("sha256").update(`${method}&${path}`).digest("hex"),
    };
    return { authorization: `Bearer ${jwt.sign(claims, this.#key, { algorithm: "HS256" })}` };
  }
}

function checkedId(id: string): string {
  if (ID_PATTERN.test(id)) return id;
  throw new Failure("InvalidInput", "the recorded volume or cluster id is not one that Heketi gives out", {
    fix: 'Correct it from "heketi-cli blockvolume list" or "heketi-cli volume list".',
  });
}
