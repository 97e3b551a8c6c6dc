// The pod that has the old volume. It only reads.
import { spawn } from "node:child_process";
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import type { Server } from "node:https";
import type { Socket } from "node:net";
import { createTunnelServer, splice } from "./tunnel.ts";
import { bytesOf, dropCache, hashOf, isRaw } from "./volume.ts";

export async function startSender(path: string, key: string, port: number): Promise<Server> {
  const raw = await isRaw(path);
  const server = createTunnelServer(key);
  // An error here ends the pod, and the move reports its log.
  server.on("request", async ({ url }, reply) => {
    const bytes = await bytesOf(path);
    reply.end(JSON.stringify(url === "/hash" ? await hashOf(path, bytes) : bytes));
  });
  server.on("upgrade", async ({ url = "" }: IncomingMessage, socket: Socket) => {
    // The last two arguments are a placeholder and the path, which is not the caller's to choose.
    const options = new URL(url, "https://sender").searchParams.getAll("arg").slice(0, -2);
    socket.on("error", () => undefined).write("HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: rsync\r\n\r\n");
    if (raw) await dropCache(path);
    const rsync = spawn("rsync", ["--server", "--sender", ...options, ".", raw ? path : `${path}/`], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    await splice(socket, rsync.stdout, rsync.stdin);
  });
  await once(server.listen(port), "listening");
  return server;
}
