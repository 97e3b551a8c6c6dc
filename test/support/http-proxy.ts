// A company's outbound proxy. Whatever host it is asked for, it connects only to that port of this machine's loopback.
import http from "node:http";
import { connect } from "node:net";
import { pipeline } from "node:stream";
import { serveOnLoopback } from "./loopback.ts";

/** `login` is USER:PASSWORD. `asked` lists each tunnel and each forwarded request. */
export async function startHttpProxy({ login } = {}) {
  const asked = [];
  const admits = ({ method, url, headers }) => {
    asked.push(`${method} ${url}`);
    return !login || headers["proxy-authorization"] === `Basic ${Buffer.from(login).toString("base64")}`;
  };
  const proxy = await serveOnLoopback({}, (request, response) => {
    if (!admits(request)) return response.writeHead(407).end();
    const { port, pathname, search } = new URL(request.url);
    const { method, headers } = request;
    const onward = http.request({ host: "127.0.0.1", port, path: pathname + search, method, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    request.pipe(onward).on("error", () => response.destroy());
  });
  proxy.server.on("connect", (request, client) => {
    if (!admits(request)) return client.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(client, connect(Number(request.url.split(":").at(-1)), "127.0.0.1"), client, () => {});
  });
  proxy.server.on("connection", (socket) => socket.on("error", () => {}));
  return { host: `127.0.0.1:${proxy.port}`, asked, stop: proxy.stop };
}
