import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";

// Above Gluster's ports, and below the ephemeral range, where an outgoing connection could take one.
const FIRST_PORT = 25_000;
const PORT_COUNT = 7_700;

/**
 * A free loopback TCP port that no other test is given while this process lives, even if nothing listens on it:
 * tests stop servers and expect refused connections. The UDP port of the same number is held as the reservation.
 */
export async function freePort() {
  for (let tries = 0; tries < PORT_COUNT; tries++) {
    const port = FIRST_PORT + Math.floor(Math.random() * PORT_COUNT);
    const reservation = createSocket("udp4").unref();
    try {
      await once(reservation.bind(port, "127.0.0.1"), "listening");
      const server = createServer().listen(port, "127.0.0.1");
      await once(server, "listening");
      await once(server.close(), "close");
      return port;
    } catch {
      reservation.close();
    }
  }
  throw new Error(`no free port from ${FIRST_PORT} to ${FIRST_PORT + PORT_COUNT - 1}`);
}
