import http from "node:http";
import https from "node:https";
import { createSecureContext } from "node:tls";
import { urlToHttpOptions } from "node:url";
import type { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { abortable } from "../base/async.ts";

/** Service account tokens rotate, and credential plugins expire. */
const CREDENTIALS_LIFETIME_MS = 30_000;

/** The API server records it as the manager of the fields that we write. */
export const USER_AGENT = "stowage";

/** `forgetCredentials` is for one that keeps a credential until it is refused. */
export type Login = KubeConfig & { forgetCredentials?(): void };

export interface Exchange {
  method: string;
  path: string;
  headers?: Record<string, string | number>;
  body?: string;
  /** For the whole exchange, the reply's body included. */
  timeoutMs: number;
  signal?: AbortSignal;
  /** Runs with nothing awaited between it and the send; it throws to veto. */
  guard?(): void;
}

/** Authenticated, kept-alive HTTP to the API server. The client's own API classes open a new connection per call. */
export class Connection {
  /** For messages. */
  readonly route: string;
  readonly #config: Login;
  readonly #base: http.RequestOptions;
  #agent?: http.Agent;
  #certificates?: string;
  #credentials?: { options: Promise<http.RequestOptions>; until: number };

  constructor(config: Login) {
    this.#config = config;
    const { server = "", proxyUrl } = config.getCurrentCluster() ?? {};
    this.route = proxyUrl ? `${server} through proxy ${new URL(proxyUrl).host}` : server;
    const { protocol, hostname, port, path } = urlToHttpOptions(new URL(server));
    this.#base = { protocol, hostname, port, path: path?.replace(/\/$/, "") };
  }

  async open({ method, path, headers, body, timeoutMs, signal, guard }: Exchange): Promise<http.IncomingMessage> {
    const credentials = this.#currentCredentials();
    // A credential plugin may be waiting for its user.
    const options = await (signal ? abortable(credentials, signal) : credentials);
    signal?.throwIfAborted();
    guard?.();
    return new Promise((resolve, reject) => {
      const request = (this.#base.protocol === "https:" ? https : http).request({
        ...this.#base,
        agent: options.agent,
        auth: options.auth,
        method,
        path: `${this.#base.path}${path}`,
        headers: { accept: "application/json", "user-agent": USER_AGENT, ...options.headers, ...headers },
      });
      let reply: http.IncomingMessage | undefined;
      const deadline = setTimeout(() => {
        // Once a reply has begun, its reader hears only of the reply's own error.
        const silence = new Error(`no answer in ${Math.round(timeoutMs / 1000)} s`);
        (reply ?? request).destroy(silence);
        // A request that is still waiting for a proxy's tunnel reports no error.
        reject(silence);
        // Whatever silenced this connection has probably silenced the idle ones too.
        for (const socket of Object.values(this.#agent?.freeSockets ?? {}).flat()) socket?.destroy();
      }, timeoutMs);
      // Node's own `signal` option watches the whole stream for its end, which costs several listeners a request.
      const abort = (): void => {
        (reply ?? request).destroy(signal?.reason as Error);
        reject(signal?.reason);
      };
      signal?.addEventListener("abort", abort);
      request.on("close", () => {
        clearTimeout(deadline);
        signal?.removeEventListener("abort", abort);
      });
      request
        .on("error", reject)
        .on("response", (begun) => resolve((reply = begun)))
        // With a string, Node would write the headers in its encoding too.
        .end(body && Buffer.from(body));
    });
  }

  /** After a 401, so that the next request reads the token afresh. */
  forgetCredentials(): void {
    this.#credentials = undefined;
    this.#config.forgetCredentials?.();
  }

  #currentCredentials(): Promise<http.RequestOptions> {
    if (!this.#credentials || performance.now() > this.#credentials.until) {
      this.#credentials = { options: this.#loadCredentials(), until: performance.now() + CREDENTIALS_LIFETIME_MS };
      this.#credentials.options.catch(() => this.forgetCredentials());
    }
    return this.#credentials.options;
  }

  async #loadCredentials(): Promise<http.RequestOptions> {
    const options: https.RequestOptions = { headers: {} };
    await this.#config.applyToHTTPSOptions(options);
    const certificates = `${options.ca} ${options.cert}`;
    if (!this.#agent || certificates !== this.#certificates) {
      this.#agent = lasting(options.agent as https.Agent);
      this.#certificates = certificates;
    }
    return { agent: this.#agent, auth: options.auth, headers: options.headers };
  }
}

/** An agent names its pool after its certificates at every request, unless they are folded into one TLS context. */
function lasting(agent: https.Agent): https.Agent {
  const { ca, cert, key, ...others } = agent.options;
  const options = { ...others, secureContext: createSecureContext({ ca, cert, key }) };
  return Object.assign(agent, { keepAlive: true, options });
}
