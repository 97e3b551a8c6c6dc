// The web server that a real cloud has in front of its services: one origin, with /identity, /volume and /compute.
// Addresses in replies, the catalog's above all, are rewritten to the host that the client asked for. So a proxy in
// front of the gateway sees every request, and a test can take the gateway down without troubling other tests.
import http from "node:http";
import { buffer, text } from "node:stream/consumers";
import { serveOnLoopback } from "../loopback.ts";

const SERVICES = ["identity", "volume", "compute"];

/** `overhear` is given each exchange, as `{ method, path, body, status, headers, reply }`. */
export function startGateway(urls, { tls, overhear }) {
  const origins = new Map(SERVICES.map((service) => [service, new URL(urls[service]).origin]));

  async function forward(incoming, response) {
    const [, service, rest] = /^\/([^/?]*)(.*)$/.exec(incoming.url);
    if (!origins.has(service)) return response.writeHead(404, { "content-type": "text/html" }).end("<h1>404</h1>");
    const { method } = incoming;
    const { host, ...requestHeaders } = incoming.headers;
    const body = await buffer(incoming);
    const upstream = await new Promise((resolve, reject) => {
      const options = { method, headers: requestHeaders, agent: false };
      http
        .request(origins.get(service) + rest, options, resolve)
        .on("error", reject)
        .end(body);
    });

    let reply = await text(upstream);
    for (const [name, origin] of origins)
      reply = reply.replaceAll(origin, `${tls ? "https" : "http"}://${host}/${name}`);
    const { statusCode: status } = upstream;
    const { "content-length": _length, connection: _connection, ...headers } = upstream.headers;
    overhear({ method, path: incoming.url, body: body.toString(), status, headers, reply });
    response.writeHead(status, headers).end(reply);
  }

  return serveOnLoopback({ tls }, (incoming, response) => forward(incoming, response).catch(() => response.destroy()));
}
