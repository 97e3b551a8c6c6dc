// HTTPS between a move's two pods. Both prove that they have the key which was made for that move.
import { once } from "node:events";
import type { ClientRequest, IncomingMessage } from "node:http";
import { createServer, request, type RequestOptions, type Server } from "node:https";
import type { Socket } from "node:net";
import { pipeline, type Readable, type Writable } from "node:stream";
import { json } from "node:stream/consumers";
import type { ConnectionOptions } from "node:tls";

/** OpenSSL ties a pre-shared key to SHA-256. */
const TLS = { minVersion: "TLSv1.3", ciphers: "TLS_AES_128_GCM_SHA256" } as const;
const KEEP_ALIVE_MS = 30_000;

export interface Peer {
  host: string;
  port: number;
  key: string;
}

/** It has no certificate, so a client without the key cannot finish the handshake. */
export function createTunnelServer(key: string): Server {
  return createServer({ ...TLS, pskCallback: () => Buffer.from(key), allowHalfOpen: true });
}

function send({ host, port, key }: Peer, path: string, more: RequestOptions): ClientRequest {
  const options: RequestOptions & ConnectionOptions = {
    ...TLS,
    ...more,
    host,
    port,
    path,
    agent: false,
    pskCallback: () => ({ identity: "stowage", psk: Buffer.from(key) }),
    // A server that shows a certificate has not used the key.
    checkServerIdentity: (_, { raw }) => (raw ? new Error("the server does not have the move's key") : undefined),
  };
  return request(options)
    .on("socket", (socket) => socket.setKeepAlive(true, KEEP_ALIVE_MS).setNoDelay())
    .end();
}

export async function ask(peer: Peer, path: string, signal?: AbortSignal): Promise<unknown> {
  const [reply] = await once(send(peer, path, { signal }), "response");
  return json(reply as IncomingMessage);
}

/** Resolves with the stream of an rsync that the sending pod starts with these arguments. */
export async function openRsync(peer: Peer, args: readonly string[]): Promise<Socket> {
  const query = new URLSearchParams(args.map((arg): [string, string] => ["arg", arg]));
  const headers = { connection: "upgrade", upgrade: "rsync" };
  const [, socket, head] = await once(send(peer, `/rsync?${query}`, { headers }), "upgrade");
  (socket as Socket).unshift(head as Buffer);
  return socket as Socket;
}

/** Resolves once the socket has nothing more to say. The rsync at each end reports a stream that broke. */
export function splice(socket: Socket, input: Readable, output: Writable): Promise<void> {
  pipeline(input, socket, () => undefined);
  return new Promise((resolve) => pipeline(socket, output, () => resolve()));
}
