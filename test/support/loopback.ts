import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { freePort } from "./ports.ts";

/** A simulator's or a proxy's server. `forget` drops what a restart of the real one would lose. */
export async function serveOnLoopback({ port, tls }, serve, forget = () => {}) {
  const server = tls ? https.createServer(tls, serve) : http.createServer(serve);
  server.keepAliveTimeout = 0;
  // `closeAllConnections` misses one that is in its TLS handshake, which would then keep `stop` waiting for ever.
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  const dropConnections = () => sockets.forEach((socket) => socket.destroy());
  port ||= await freePort();
  const start = () => once(server.listen(port, "127.0.0.1"), "listening");
  const restart = () => {
    dropConnections();
    forget();
  };
  await start();

  return {
    server,
    port,
    origin: `${tls ? "https" : "http"}://127.0.0.1:${port}`,
    restart,
    /** Like `restart`, but refuses connections until `start`. */
    async stop() {
      const closed = server.listening && once(server.close(), "close");
      restart();
      await closed;
    },
    start,
    replaceCertificate(replacement) {
      server.setSecureContext(replacement);
      dropConnections();
    },
  };
}
