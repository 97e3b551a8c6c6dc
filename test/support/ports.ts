import { once } from "node:events";
import { createServer } from "node:net";

/** A free loopback port below the ephemeral range, where no outgoing connection can take it before it is used. */
export async function freePort() {
  for (;;) {
    const port = 10_000 + Math.floor(Math.random() * 22_000);
    const server = createServer().listen(port, "127.0.0.1");
    try {
      await once(server, "listening");
    } catch {
      continue;
    }
    await once(server.close(), "close");
    return port;
  }
}
