import http from "node:http";
import https from "node:https";
import axios, { type AxiosInstance } from "axios";
import { abortable, deferred, type Deferred } from "../base/async.ts";
import { Failure, messageOf } from "../base/failure.ts";
import { MIB } from "../base/quantity.ts";

const MAX_REPLY_BYTES = 16 * MIB;
const CONNECT_TIMEOUT_MS = 5_000;
const DEFAULT_TIMEOUT_MS = 30_000;
/** Under the idle limit of common proxies, so that a change is rarely sent on a socket that is being closed. */
const IDLE_SOCKET_MS = 4_000;
/** A new leader may have hundreds of claims to settle, and each read at once would open a connection of its own. */
const PARALLEL_READS = 32;

export interface HttpTarget {
  /** The back end's name in messages, such as `Heketi`. */
  product: string;
  origin: string;
  /** PEM certificates to trust in place of the system's. */
  ca?: string;
  insecure?: boolean;
  /** Where the user sets the address and the CA, for messages. */
  addressSetting: string;
  caSetting: string;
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
  readonly #axios: AxiosInstance;
  /** In order of arrival; the first `PARALLEL_READS` are running. */
  readonly #reads: Deferred<void>[] = [];

  constructor(target: HttpTarget) {
    this.#target = target;
    const pooling = { keepAlive: true, timeout: IDLE_SOCKET_MS };
    this.#axios = axios.create({
      httpAgent: new http.Agent(pooling),
      httpsAgent: new https.Agent({ ...pooling, ca: target.ca, rejectUnauthorized: !target.insecure }),
      proxy: false,
      maxRedirects: 0,
      maxContentLength: MAX_REPLY_BYTES,
      responseType: "text",
      transformRequest: [],
      transformResponse: [],
      validateStatus: null,
    });
  }

  /** Resolves with any HTTP reply. A `Failure` is `known` only if no connection was made, so nothing was sent. */
  async send(request: HttpRequest): Promise<HttpReply> {
    // A change has its slot already, and must leave straight after its guard.
    if (request.method !== "GET") return this.#exchange(request);
    const turn = deferred();
    try {
      if (this.#reads.push(turn) > PARALLEL_READS) {
        await (request.signal ? abortable(turn.promise, request.signal) : turn.promise);
      }
      return await this.#exchange(request);
    } finally {
      this.#reads.splice(this.#reads.indexOf(turn), 1);
      this.#reads[PARALLEL_READS - 1]?.resolve();
    }
  }

  async #exchange(request: HttpRequest): Promise<HttpReply> {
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
      const reply = await this.#axios.request<string>({
        method: request.method,
        url: this.#target.origin + request.path,
        headers: request.headers,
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
        ? this.#brokenExchange(error, request, cancel.signal.aborted ? timeoutMs : undefined)
        : this.#noConnection(error, cancel.signal.aborted);
      result = failure.code;
      throw failure;
    } finally {
      timers.forEach(clearTimeout);
      request.signal?.removeEventListener("abort", stop);
      this.#target.observe(request.operation, result, (performance.now() - started) / 1000);
    }
  }

  #noConnection(error: unknown, timedOut: boolean): Failure {
    const { product, origin, addressSetting, caSetting } = this.#target;
    const code = (axios.isAxiosError(error) && error.code) || "";
    const cause = `cannot connect to ${product} at ${origin}: ${timedOut ? "timed out" : messageOf(error) || code}`;
    if (code === "ERR_TLS_CERT_ALTNAME_INVALID") {
      return new Failure("Certificate", cause, {
        fix: `The certificate is for another host name. Use one that it lists in ${addressSetting}, or reissue it.`,
      });
    }
    if (code === "CERT_HAS_EXPIRED" || code === "CERT_NOT_YET_VALID") {
      return new Failure("Certificate", cause, { fix: `Renew ${product}'s certificate, or correct the clocks.` });
    }
    if (/CERT|ISSUER|SIGNATURE/.test(code)) {
      return new Failure("Certificate", cause, {
        fix: `The certificate is not trusted. Put the CA that signed it in ${caSetting}.`,
      });
    }
    if (code === "EPROTO") {
      return new Failure("Unreachable", `${product} at ${origin} does not speak TLS`, {
        fix: `Check the scheme and port in ${addressSetting}.`,
      });
    }
    return new Failure("Unreachable", cause, { fix: `Check ${addressSetting}, and that ${product} is running.` });
  }

  #brokenExchange(error: unknown, { operation }: HttpRequest, timedOutAfterMs: number | undefined): Failure {
    const { product, origin, addressSetting } = this.#target;
    const fix = `Check ${addressSetting}, ${product}'s health and any proxy in front of it.`;
    const failure = (code: Failure["code"], what: string): Failure =>
      new Failure(code, `${product} at ${origin} ${what}`, { fix, outcome: "unknown" });
    if (timedOutAfterMs)
      return failure("Timeout", `did not finish answering ${operation} in ${timedOutAfterMs / 1000} s`);
    if (messageOf(error).includes("maxContentLength")) {
      return failure("BadReply", `answered ${operation} with more than ${MAX_REPLY_BYTES / MIB} MiB`);
    }
    return failure("Unreachable", `broke off ${operation}: ${messageOf(error)}`);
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
