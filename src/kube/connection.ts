import http from "node:http";
import https from "node:https";
import { createSecureContext } from "node:tls";
import { urlToHttpOptions } from "node:url";
import type { KubeConfig } from "@kubernetes/client-node/dist/config.js";

/** Service account tokens rotate, and credential plugins expire. */
const CREDENTIALS_LIFETIME_MS = 30_000;

/** The API server records it as the manager of the fields that we write. */
export const USER_AGENT = "stowage";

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
  readonly server: string;
  readonly #config: KubeConfig;
  readonly #base: http.RequestOptions;
  #agent?: http.Agent;
  #clientCertificate?: string;
  #credentials?: { options: Promise<http.RequestOptions>; until: number };

  constructor(config: KubeConfig) {
    this.#config = config;
    this.server = config.getCurrentCluster()?.server ?? "";
    const { protocol, hostname, port, path } = urlToHttpOptions(new URL(this.server));
    this.#base = { protocol, hostname, port, path: path?.replace(/\/$/, "") };
  }

  async open({ method, path, headers, body, timeoutMs, signal, guard }: Exchange): Promise<http.IncomingMessage> {
    const options = await this.#currentCredentials();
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
        signal,
      });
      let reply: http.IncomingMessage | undefined;
      const deadline = setTimeout(() => {
        // Once a reply has begun, its reader hears only of the reply's own error.
        (reply ?? request).destroy(new Error(`no answer in ${Math.round(timeoutMs / 1000)} s`));
        // Whatever silenced this connection has probably silenced the idle ones too.
        for (const socket of Object.values(this.#agent?.freeSockets ?? {}).flat()) socket?.destroy();
      }, timeoutMs);
      request.on("close", () => clearTimeout(deadline));
      request
        .on("error", reject)
        .on("response", (begun) => resolve((reply = begun)))
        .end(body);
    });
  }

  /** After a 401, so that the next request reads the token afresh. */
  forgetCredentials(): void {
    this.#credentials = undefined;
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
    const certificate = options.cert?.toString();
    if (!this.#agent || certificate !== this.#clientCertificate) {
      this.#agent = lasting(options.agent as https.Agent);
      this.#clientCertificate = certificate;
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
