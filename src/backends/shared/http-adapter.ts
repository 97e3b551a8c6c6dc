// The axios adapter for back ends. Unlike axios's own, it tells when a request could first have left this process, and
// it spends nothing on redirects, streams and encodings, which no back end needs.
import http from "node:http";
import https from "node:https";
import { urlToHttpOptions } from "node:url";
import type { AxiosAdapter, AxiosResponse } from "axios";
import { readBody } from "../../base/http-body.ts";
import { MAX_REPLY_BYTES } from "./http-failures.ts";
import { forwarded, type HttpProxy } from "./http-proxy.ts";

export interface Observer {
  /** `giveUp` ends the request at once, in whatever state it is. */
  started(giveUp: () => void): void;
  connecting(): void;
  connected(): void;
}

/** Gives each request to this origin an adapter of its own. The request's `url` is its path. */
export function adaptersFor(origin: string, agent: http.Agent, proxy?: HttpProxy): (on: Observer) => AxiosAdapter {
  const { protocol, hostname, port } = urlToHttpOptions(new URL(origin));
  return (on) => (config) =>
    new Promise<AxiosResponse>((resolve, reject) => {
      const body = config.data === undefined ? undefined : Buffer.from(config.data as string);
      const headers = config.headers.toJSON() as http.OutgoingHttpHeaders;
      if (body) headers["content-length"] = body.length;
      const direct = { protocol, hostname, port, agent, method: config.method, path: config.url, headers };
      const options = proxy && protocol === "http:" ? forwarded(direct, origin, proxy) : direct;
      const isSecure = options.protocol === "https:";
      const request = (isSecure ? https : http).request(options, (reply) => {
        const { statusCode: status = 0, statusMessage: statusText = "" } = reply;
        const head = { status, statusText, headers: reply.headers as AxiosResponse["headers"], config };
        readBody(reply, MAX_REPLY_BYTES).then((data) => resolve({ ...head, data }), reject);
      });
      request.on("error", reject).once("socket", (socket) => {
        if (!socket.connecting && !socket.destroyed) return on.connected();
        on.connecting();
        socket.once(isSecure ? "secureConnect" : "connect", () => socket.destroyed || on.connected());
      });
      request.end(body);
      on.started(() => {
        request.destroy();
        // A request that is still waiting for a proxy's tunnel reports no error.
        reject(new Error("given up"));
      });
    });
}
