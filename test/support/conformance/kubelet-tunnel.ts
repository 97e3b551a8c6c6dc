// The suite reads pods' logs and runs commands in them, for which the API server has to reach each kubelet.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { debianPackages } from "../components.ts";

export const KUBELET_PORT = 10_250;

/** Only the sandbox that holds such a kubelet can reach its port. */
export const OPEN_KUBELET = {
  port: KUBELET_PORT,
  authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
  authorization: { mode: "AlwaysAllow" },
};

/** A proxy for the API server. `sockets` is to get, by node name, the Unix socket that leads to that node's kubelet. */
export async function startKubeletTunnel(folder) {
  const [udsName, file, sockets] = [join(folder, "tunnel.sock"), join(folder, "egress.json"), new Map()];
  const server = createServer().on("connect", ({ url }, client) => {
    const socket = sockets.get(url.split(":")[0]);
    if (!socket) return void client.end("HTTP/1.1 502 Bad Gateway\r\n\r\n");
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(client, connect(socket), client, () => {});
  });
  await once(server.listen(udsName).unref(), "listening");
  const connection = { proxyProtocol: "HTTPConnect", transport: { uds: { udsName } } };
  const kind = { apiVersion: "apiserver.k8s.io/v1beta1", kind: "EgressSelectorConfiguration" };
  writeFileSync(file, JSON.stringify({ ...kind, egressSelections: [{ name: "cluster", connection }] }));
  return { sockets, apiServerFlags: { "egress-selector-config-file": file } };
}

/** Returns the Unix socket that leads to the kubelet in a sandbox. */
export function socketToKubelet(box) {
  debianPackages(["socat"]);
  const socket = join(box.folder, "kubelet.sock");
  box.start("tunnel", [
    "socat",
    "-t",
    "3600",
    `UNIX-LISTEN:${socket},fork,backlog=64`,
    `TCP:127.0.0.1:${KUBELET_PORT}`,
  ]);
  return socket;
}
