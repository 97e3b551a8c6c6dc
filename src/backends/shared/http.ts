import http from "node:http";
import type { Axios } from "axios";
import pLimit, { type LimitFunction } from "p-limit";
import { inTurn } from "../../base/async.ts";
import { retryAfterMs } from "../../base/retry-after.ts";
import { adaptersFor } from "./http-adapter.ts";
import { brokenExchange, noConnection, toldToWait, type HttpReply, type Server } from "./http-failures.ts";
import { proxyFor, tunnelled, type HttpProxy } from "./http-proxy.ts";
import { createHttpsAgent, type TlsSettings } from "./tls.ts";

const CONNECT_TIMEOUT_MS = 5_000;
const DEFAULT_TIMEOUT_MS = 30_000;
/** Under the idle limit of common proxies, so that a change is rarely sent on a socket that is being closed. */
const IDLE_SOCKET_MS = 4_000;
/** A new leader may have hundreds of intents to resolve, and each read at once would open a connection of its own. */
const PARALLEL_READS = 32;

export interface HttpTarget extends Server, TlsSettings {
  parallelReads?: number;
  observe(operation: string, result: string, seconds: number): void;
}

export interface HttpRequest {
  method: "GET" | "POST" | "PUT" | "DELETE";
  /** From the origin on, already encoded. */
  path: string;
  /** Names the request in metrics; it has no ids in it. */
  operation: string;
  /** It changes nothing although it is not a GET, as in SOAP. */
  isRead?: boolean;
  headers: Record<string, string>;
  body?: string;
  /** For the whole exchange, the reply's body included. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export type { HttpReply };

/** Bounded requests to one origin. Redirects are never followed, so credentials reach no other. */
export class HttpClient {
  readonly #target: HttpTarget;
  /** axios is loaded on first use, so that a replica does not wait for it to become ready. */
  readonly #axios: Promise<Axios>;
  readonly #adapterWith: ReturnType<typeof adaptersFor>;
  readonly #reads: LimitFunction;
  readonly #proxy?: HttpProxy;
  /** The last reply that had a Retry-After. Nothing is sent until that has passed. */
  #pause = { status: 0, until: 0 };

  /** The proxy variables hold for the whole process, as they do for any HTTP library. */
  constructor(target: HttpTarget, environment: NodeJS.ProcessEnv = process.env) {
    this.#target = target;
    this.#proxy = proxyFor(target.origin, environment);
    this.#reads = pLimit(target.parallelReads ?? PARALLEL_READS);
    const pooling = { keepAlive: true, timeout: IDLE_SOCKET_MS };
    const secure = target.origin.startsWith("https:") && createHttpsAgent(target, pooling);
    const agent = secure && this.#proxy ? tunnelled(secure, this.#proxy, CONNECT_TIMEOUT_MS) : secure;
    this.#adapterWith = adaptersFor(target.origin, agent || new http.Agent(pooling), this.#proxy);
    // With no defaults, axios has none to merge into each request, and bodies stay the text that they are.
    this.#axios = import("axios").then(({ Axios }) => new Axios({}));
  }

  /** Resolves with any HTTP reply. A failed change has a `known` outcome only if no connection was made. */
  send(request: HttpRequest): Promise<HttpReply> {
    // A change is not queued here, because the check in its guard would be stale by the time that it was sent.
    if (isChange(request)) return this.#exchange(request);
    return inTurn(this.#reads, request.signal, () => this.#exchange(request));
  }

  async #exchange(request: HttpRequest): Promise<HttpReply> {
    const axios = await this.#axios;
    request.signal?.throwIfAborted();
    const started = performance.now();
    if (started < this.#pause.until) throw toldToWait(this.#target, this.#pause.status, this.#pause.until - started);
    const timeoutMs = request.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    let giveUp: (() => void) | undefined;
    let isStopped = false;
    const stop = (): void => ((isStopped = true), giveUp?.());
    const timers = [setTimeout(stop, timeoutMs)];
    let connected = false;
    let result = "Aborted";
    request.signal?.addEventListener("abort", stop);
    try {
      const reply = await axios.request<string>({
        method: request.method,
        url: request.path,
        headers: { "User-Agent": "stowage", ...request.headers },
        data: request.body,
        adapter: this.#adapterWith({
          started: (end) => (isStopped ? end() : (giveUp = end)),
          connecting: () => timers.push(setTimeout(() => connected || stop(), CONNECT_TIMEOUT_MS)),
          connected: () => (connected = true),
        }),
      });
      const { status, data: text } = reply;
      const headers = reply.headers as HttpReply["headers"];
      if (this.#proxy && status === 407) {
        connected = false;
        throw new Error("the proxy answered 407");
      }
      const until = performance.now() + (status === 429 || status === 503 ? retryAfterMs(headers) : 0);
      if (until > this.#pause.until) this.#pause = { status, until };
      result = String(status);
      return { status, headers, text };
    } catch (error) {
      request.signal?.throwIfAborted();
      const timedOutAfterMs = isStopped ? timeoutMs : undefined;
      const failure = connected
        ? brokenExchange(
            this.#target,
            error,
            request.operation,
            timedOutAfterMs,
            isChange(request) ? "unknown" : "known",
          )
        : noConnection(this.#target, error, isStopped, this.#proxy?.origin);
      result = failure.code;
      throw failure;
    } finally {
      timers.forEach(clearTimeout);
      request.signal?.removeEventListener("abort", stop);
      this.#target.observe(request.operation, result, (performance.now() - started) / 1000);
    }
  }
}

function isChange({ method, isRead }: HttpRequest): boolean {
  return method !== "GET" && !isRead;
}
