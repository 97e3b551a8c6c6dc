// Reaches a back end through an HTTP proxy. The proxy agents on npm hand a refusal by the proxy on as the server's own
// reply, or give out a socket before its certificate is checked. Either would hide that nothing was sent.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { isIPv6 } from "node:net";
import { unescape } from "node:querystring";
import type { Duplex } from "node:stream";
import { urlToHttpOptions } from "node:url";
import { invalid } from "../../base/failure.ts";
import { readOptionalProxyRule } from "../../base/proxy.ts";

export interface HttpProxy {
  /** It has no user name or password, so it can appear in messages. */
  origin: string;
  headers: Record<string, string>;
}

export function proxyFor(origin: string, environment: NodeJS.ProcessEnv): HttpProxy | undefined {
  const proxy = readOptionalProxyRule(environment)?.(new URL(origin));
  if (!proxy) return undefined;
  if (proxy.protocol.startsWith("socks")) {
    throw invalid(
      `the proxy for ${origin} is a SOCKS proxy, which Stowage does not use for back ends`,
      "Set HTTPS_PROXY and HTTP_PROXY to an HTTP proxy, or add the back end to NO_PROXY.",
    );
  }
  const login = Buffer.from(`${unescape(proxy.username)}:${unescape(proxy.password)}`).toString("base64");
  return { origin: proxy.origin, headers: proxy.username ? { "proxy-authorization": `Basic ${login}` } : {} };
}

/** A plain request is handed to the proxy whole, since most proxies open tunnels to port 443 only. */
export function forwarded(options: https.RequestOptions, origin: string, proxy: HttpProxy): https.RequestOptions {
  const { protocol, hostname, port } = urlToHttpOptions(new URL(proxy.origin));
  const headers = { ...options.headers, ...proxy.headers, host: new URL(origin).host };
  // The back end's CA and host name say nothing about the proxy's certificate.
  const tls = protocol === "https:" && { agent: https.globalAgent, servername: hostname ?? undefined };
  return { ...options, protocol, hostname, port, path: origin + options.path, headers, ...tls };
}

/** Makes the agent connect through tunnels. It gives out a socket only once the back end's certificate has passed. */
export function tunnelled(agent: https.Agent, proxy: HttpProxy, timeoutMs: number): https.Agent {
  const startTls = agent.createConnection.bind(agent);
  const connect = async (options: https.RequestOptions): Promise<Duplex> => {
    const signal = AbortSignal.timeout(timeoutMs);
    const socket = await openTunnel(proxy, options, signal);
    try {
      const secure = startTls({ ...options, socket } as https.RequestOptions) as Duplex;
      // A wrong thumbprint destroys the socket during `secureConnect`, and the error is emitted only afterwards.
      await once(
        secure.on("error", () => undefined),
        "secureConnect",
        { signal },
      );
      if (secure.errored) throw secure.errored;
      return secure;
    } catch (error) {
      socket.destroy();
      throw error;
    }
  };
  agent.createConnection = (options, done) => {
    connect(options).then(
      (socket) => done?.(null, socket),
      (error: Error) => done?.(error, undefined as never),
    );
    return undefined;
  };
  return agent;
}

async function openTunnel(
  proxy: HttpProxy,
  { host, port }: https.RequestOptions,
  signal: AbortSignal,
): Promise<Duplex> {
  const path = `${isIPv6(host ?? "") ? `[${host}]` : host}:${port}`;
  const url = new URL(proxy.origin);
  const options = { method: "CONNECT", path, headers: { ...proxy.headers, host: path }, agent: false, signal };
  const request =
    url.protocol === "https:"
      ? https.request(url, { ...options, servername: url.hostname })
      : http.request(url, options);
  const [reply, socket] = (await once(request.end(), "connect").catch((error: NodeJS.ErrnoException) => {
    // The error's code is dropped, so that a bad certificate of the proxy is not reported as the back end's.
    throw new Error(signal.aborted ? "timed out" : error.message || error.code);
  })) as [http.IncomingMessage, Duplex];
  if (reply.statusCode === 200) return socket;
  socket.destroy();
  throw new Error(`the proxy answered ${reply.statusCode}`);
}
