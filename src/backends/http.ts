import http from "node:http";
import https from "node:https";
import type { AxiosRequestConfig } from "axios";
import pLimit from "p-limit";
import { inTurn } from "../base/async.ts";
import { brokenExchange, MAX_REPLY_BYTES, noConnection, type Server } from "./http-failures.ts";

const CONNECT_TIMEOUT_MS = 5_000;
const DEFAULT_TIMEOUT_MS = 30_000;
/** Under the idle limit of common proxies, so that a change is rarely sent on a socket that is being closed. */
const IDLE_SOCKET_MS = 4_000;
/** A new leader may have hundreds of claims to settle, and each read at once would open a connection of its own. */
const PARALLEL_READS = 32;

export interface HttpTarget extends Server {
  /** PEM certificates to trust in place of the system's. */
  ca?: string;
  insecure?: boolean;
  observe(operation: string, result: string, seconds: number): void;
}

export interface HttpRequest {
  method: "GET" | "POST" | "PUT" | "DELETE";
  /** From the origin on, already encoded. */
  path: string;
  /** Names the request in metrics; it has no ids in it. */
  operation: string;
  headers: Record<string, string>;
  body?: string;
  /** For the whole exchange, the reply's body included. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface HttpReply {
  status: number;
  headers: Readonly<Record<string, string | undefined>>;
  text: string;
}

/** Bounded requests to one origin. Redirects are never followed, so credentials reach no other. */
export class HttpClient {
  readonly #target: HttpTarget;
  /** Loaded with the first client, so that a replica is ready without it. */
  readonly #axios = import("axios");
  readonly #settings: AxiosRequestConfig;
  readonly #reads = pLimit(PARALLEL_READS);

  constructor(target: HttpTarget) {
    this.#target = target;
    const pooling = { keepAlive: true, timeout: IDLE_SOCKET_MS };
    this.#settings = {
      httpAgent: new http.Agent(pooling),
      httpsAgent: new https.Agent({ ...pooling, ca: target.ca, rejectUnauthorized: !target.insecure }),
      proxy: false,
      maxRedirects: 0,
      maxContentLength: MAX_REPLY_BYTES,
      responseType: "text",
    };
  }

  /** Resolves with any HTTP reply. A `Failure` is `known` only if no connection was made, so nothing was sent. */
  send(request: HttpRequest): Promise<HttpReply> {
    // A change has its slot already, and must leave straight after its guard.
    if (request.method !== "GET") return this.#exchange(request);
    return inTurn(this.#reads, request.signal, () => this.#exchange(request));
  }

  async #exchange(request: HttpRequest): Promise<HttpReply> {
    const { getAdapter, AxiosHeaders } = await this.#axios;
    request.signal?.throwIfAborted();
    const started = performance.now();
    const timeoutMs = request.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    const cancel = new AbortController();
    const stop = (): void => cancel.abort();
    const timers = [setTimeout(stop, timeoutMs)];
    let connected = false;
    let result = "Aborted";
    request.signal?.addEventListener("abort", stop);
    try {
      // The defaults, interceptors and transforms of `axios.request` would cost as much as the request itself.
      const reply = await getAdapter("http")({
        ...this.#settings,
        method: request.method,
        url: this.#target.origin + request.path,
        headers: new AxiosHeaders(request.headers),
        data: request.body,
        signal: cancel.signal,
        transport: watchConnection({
          connecting: () => timers.push(setTimeout(() => connected || stop(), CONNECT_TIMEOUT_MS)),
          connected: () => (connected = true),
        }),
      });
      result = String(reply.status);
      return { status: reply.status, headers: reply.headers as HttpReply["headers"], text: reply.data };
    } catch (error) {
      request.signal?.throwIfAborted();
      const failure = connected
        ? brokenExchange(this.#target, error, request.operation, cancel.signal.aborted ? timeoutMs : undefined)
        : noConnection(this.#target, error, cancel.signal.aborted);
      result = failure.code;
      throw failure;
    } finally {
      timers.forEach(clearTimeout);
      request.signal?.removeEventListener("abort", stop);
      this.#target.observe(request.operation, result, (performance.now() - started) / 1000);
    }
  }
}

/** An axios transport that reports when the request could first have left this process. */
function watchConnection(on: { connecting(): void; connected(): void }): { request: unknown } {
  return {
    request: (options: https.RequestOptions, onReply: (reply: http.IncomingMessage) => void): http.ClientRequest => {
      const secure = options.protocol === "https:";
      const request = (secure ? https : http).request(options, onReply);
      return request.once("socket", (socket) => {
        if (!socket.connecting && !socket.destroyed) return on.connected();
        on.connecting();
        socket.once(secure ? "secureConnect" : "connect", on.connected);
      });
    },
  };
}
