import type { IncomingMessage } from "node:http";
import { createInterface } from "node:readline";
import { finished } from "node:stream/promises";
import * as z from "zod/mini";
import { pause, UNINTERRUPTED } from "../base/async.ts";
import { Failure, messageOf } from "../base/failure.ts";
import { readBody } from "../base/http-body.ts";
import { parseJson } from "../base/json.ts";
import { retryAfterMs } from "../base/retry-after.ts";
import { Connection, type Login } from "./connection.ts";
import { hasStatus, KubeError, tolerate } from "./errors.ts";
import type { Wire } from "./objects.ts";
import { apiVersionOf, describeAction, pathOf, type Target } from "./resources.ts";
import { RequestPriority, type Lane } from "./priority.ts";

const REQUEST_TIMEOUT_MS = 10_000;
const LIST_TIMEOUT_MS = 30_000;
const PAGE_SIZE = "250";

export interface RequestOptions {
  lane?: Lane;
  signal?: AbortSignal;
  timeoutMs?: number;
  /** For a create: who is recorded as the writer of its fields, if not the user agent. */
  fieldManager?: string;
  /** Runs straight before the request is sent, and throws to veto it. */
  guard?(): void;
}

export type Query = Readonly<Record<string, string>>;

export interface WatchEvent<T> {
  type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  object: Wire<T>;
}

interface Page<T> {
  metadata: { resourceVersion: string; continue?: string };
  items: Wire<T>[];
}

const METHODS = { get: "GET", list: "GET", create: "POST", patch: "PATCH", delete: "DELETE" } as const;
const Status = z.object({ code: z.number(), message: z.string() });
type ErrorEvent = { type: "ERROR"; object: z.infer<typeof Status> & { details?: { retryAfterSeconds?: number } } };

/** The API server's verbs. A refusal is a `KubeError`; any other trouble is a `Failure` with an unknown outcome. */
export class KubeClient {
  readonly priority = new RequestPriority();
  /** Each is called when an object shows that the cluster has gone back in time, as after a restore of etcd. */
  readonly onRestore = new Set<() => void>();
  readonly #connection: Connection;
  readonly #repeats: number;

  /** `repeats` is for a command with no queue to retry from: how often to wait out a 429 and send again. */
  constructor(login: Login, { repeats = 0 } = {}) {
    this.#connection = new Connection(login);
    this.#repeats = repeats;
  }

  get<T>(target: Target, options: RequestOptions = {}): Promise<Wire<T> | undefined> {
    return this.#request<Wire<T>>("get", target, options).catch(tolerate(404));
  }

  create<T>(target: Target, object: object, options: RequestOptions = {}): Promise<Wire<T>> {
    const query = options.fieldManager ? { fieldManager: options.fieldManager } : undefined;
    return this.#request("create", { ...target, name: undefined }, options, typed(target, object), query);
  }

  /** Resolves if validation and admission would let the object be created, once its name is free. */
  async rehearseCreate(target: Target, object: object): Promise<void> {
    await this.#request("create", target, {}, typed(target, object), { dryRun: "All" }).catch(tolerate(409));
  }

  /** A strategic merge patch, or for a custom resource a plain one. */
  patch<T>(target: Target, patch: object, options: RequestOptions = {}): Promise<Wire<T>> {
    return this.#request("patch", target, options, patch);
  }

  /** An object that is already gone is a success. */
  async rehearsePatch(target: Target, patch: object): Promise<void> {
    await this.#request("patch", target, {}, patch, { dryRun: "All" });
  }

  async delete(
    target: Target,
    preconditions: { uid?: string; resourceVersion?: string } = {},
    options: RequestOptions = {},
  ): Promise<void> {
    await this.#request("delete", target, options, { preconditions }).catch(tolerate(404));
  }

  /** The log of a pod's container. */
  async readLog(pod: Target, query: Query): Promise<string> {
    const target = { ...pod, subresource: "log" } as const;
    const path = `${pathOf(target)}?${new URLSearchParams(query)}`;
    try {
      const reply = await this.#connection.open({ method: "GET", path, timeoutMs: LIST_TIMEOUT_MS });
      await this.#requireSuccess(reply, "get", target);
      return await readBody(reply);
    } catch (error) {
      throw this.#classify(error, "get", target, undefined);
    }
  }

  /** Hands over one consistent listing page by page, and resolves with its resource version. */
  async list<T>(target: Target, query: Query, signal: AbortSignal, onItem: (item: Wire<T>) => void): Promise<string> {
    const options = { signal, timeoutMs: LIST_TIMEOUT_MS };
    for (let next = ""; ;) {
      const pageQuery = { ...query, limit: PAGE_SIZE, continue: next };
      const { metadata, items } = await this.#request<Page<T>>("list", target, options, undefined, pageQuery);
      items.forEach((item) => onItem(item));
      if (!metadata.continue) return metadata.resourceVersion;
      next = metadata.continue;
    }
  }

  /** Resolves when the server ends the stream. An error event, such as a 410, is thrown like an error status. */
  async watch<T>(
    target: Target,
    query: Query,
    { signal, timeoutMs }: { signal: AbortSignal; timeoutMs: number },
    listener: { opened(): void; event(event: WatchEvent<T>): void },
  ): Promise<void> {
    const path = `${pathOf(target)}?${new URLSearchParams({ ...query, watch: "true" })}`;
    try {
      const reply = await this.#connection.open({ method: "GET", path, timeoutMs, signal });
      await this.#requireSuccess(reply, "watch", target);
      listener.opened();
      const lines = createInterface({ input: reply });
      // The stream's own error is the one that `finished` reports.
      lines.on("error", () => undefined);
      const broken = new Promise<never>((_, reject) => {
        lines.on("line", (line) => {
          try {
            const event = JSON.parse(line) as WatchEvent<T> | ErrorEvent;
            if (event.type === "ERROR") {
              const { code, message, details } = event.object;
              const waitMs = retryAfterMs({ "retry-after": String(details?.retryAfterSeconds ?? 0) });
              throw new KubeError(code, message, "watch", target, waitMs);
            }
            listener.event(event);
          } catch (error) {
            reject(error);
            lines.removeAllListeners("line");
            reply.destroy();
          }
        });
      });
      await Promise.race([broken, finished(reply)]);
    } catch (error) {
      throw this.#classify(error, "watch", target, signal);
    }
  }

  async #request<T>(
    verb: keyof typeof METHODS,
    target: Target,
    options: RequestOptions,
    object?: object,
    query?: Query,
  ): Promise<T> {
    for (let repeats = 0; ; repeats++) {
      try {
        return await this.#send(verb, target, options, object, query);
      } catch (error) {
        if (!hasStatus(error, 429) || repeats >= this.#repeats) throw error;
        await pause(error.retryAfterMs, options.signal ?? UNINTERRUPTED);
      }
    }
  }

  #send<T>(
    verb: keyof typeof METHODS,
    target: Target,
    options: RequestOptions,
    object?: object,
    query?: Query,
  ): Promise<T> {
    const { lane = "work", signal, timeoutMs = REQUEST_TIMEOUT_MS, guard } = options;
    return this.priority.run(lane, signal, async () => {
      const body = object && JSON.stringify(object);
      const patchType = `application/${target.resource.isCustom ? "" : "strategic-"}merge-patch+json`;
      const type = verb === "patch" ? patchType : "application/json";
      const headers = body ? { "content-type": type, "content-length": Buffer.byteLength(body) } : undefined;
      const path = pathOf(target) + (query ? `?${new URLSearchParams(query)}` : "");
      try {
        const exchange = { method: METHODS[verb], path, headers, body, timeoutMs, signal, guard };
        const reply = await this.#connection.open(exchange);
        await this.#requireSuccess(reply, verb, target);
        return JSON.parse(await readBody(reply)) as T;
      } catch (error) {
        throw this.#classify(error, verb, target, signal);
      }
    });
  }

  async #requireSuccess(reply: IncomingMessage, verb: string, target: Target): Promise<void> {
    const status = reply.statusCode ?? 0;
    if (status < 300) return;
    if (status === 401) this.#connection.forgetCredentials();
    const body = await readBody(reply);
    const waitMs = retryAfterMs(reply.headers);
    // The API server's flow control answers in plain text, and not with a Status.
    if (status === 429 && waitMs > 0) throw new KubeError(status, "too many requests", verb, target, waitMs);
    const stated = reply.headers["content-type"] === "application/json" && parseJson(Status, body);
    // Only the API server's own word proves that an object is missing or has changed; a proxy's page does not.
    if (stated) throw new KubeError(status, stated.message, verb, target, waitMs);
    const cause = `status ${status} from something other than the API server`;
    throw this.#unreachable(cause, verb, target).with({ retryAfterMs: waitMs, isRetryAfterFirm: true });
  }

  #classify(error: unknown, verb: string, target: Target, signal: AbortSignal | undefined): unknown {
    if (signal?.aborted) return signal.reason;
    if (error instanceof Failure) return error;
    // A parser's message quotes its input, which may be part of a Secret.
    const cause = error instanceof SyntaxError ? "the reply is not JSON" : messageOf(error);
    return this.#unreachable(cause, verb, target);
  }

  #unreachable(cause: string, verb: string, target: Target): Failure {
    return new Failure("Unreachable", `cannot ${describeAction(verb, target)} at ${this.#connection.route}: ${cause}`, {
      fix: "Check the health of the Kubernetes API server and the network to it.",
      outcome: "unknown",
    });
  }
}

function typed({ resource }: Target, object: object): object {
  return { apiVersion: apiVersionOf(resource), kind: resource.kind, ...object };
}
