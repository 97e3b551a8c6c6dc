// What the pods of `stowage move` run.
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { Argument, type Command } from "commander";
import { asFailure, invalid } from "../base/failure.ts";
import { KEY_VARIABLE, ORDERS_PATH, PORT, VOLUME_PATH } from "../copy/orders.ts";
import { receive } from "../copy/receiver.ts";
import { startSender } from "../copy/sender.ts";
import { openRsync, splice } from "../copy/tunnel.ts";
import { shutdownSignal } from "./shutdown.ts";

interface Flags {
  path: string;
  host: string;
  port: string;
  orders: string;
  result: string;
}

export function define(command: Command): void {
  command
    .description("Only the pods of stowage move run this.")
    .addArgument(new Argument("<ROLE>").choices(["send", "first", "last", "connect"]))
    .argument("[RSYNC...]")
    .option("--path <PATH>", "the volume", VOLUME_PATH)
    .option("--host <ADDRESS>", "the sending pod's address")
    .option("--port <PORT>", "the sending pod's port", String(PORT))
    .option("--orders <FILE>", "where kubelet shows the orders", ORDERS_PATH)
    .option("--result <FILE>", "where kubelet reads the termination message", "/dev/termination-log");
}

export async function main(command: Command): Promise<number> {
  const { path, host, port, orders, result } = command.opts<Flags>();
  const [role, ...remoteCommand] = command.args;
  const key = process.env[KEY_VARIABLE];
  if (!key) throw invalid(`${KEY_VARIABLE} is not set`, 'Use "stowage move".');
  if (role === "connect") {
    const socket = await openRsync(
      { host, port: Number(port), key },
      remoteCommand.slice(remoteCommand.indexOf("--sender") + 1),
    );
    await splice(socket, process.stdin, process.stdout);
    return 0;
  }
  // A container's first process ignores a signal that it does not handle.
  const stopped = once(shutdownSignal(), "abort");
  if (role === "send") {
    await startSender(path, key, Number(port));
    return stopped.then(() => 0);
  }
  const report = (progress: object): void => console.log(JSON.stringify(progress));
  const pass = receive(role === "first" ? "first" : "last", { path, ordersFile: orders, key, report });
  try {
    return await Promise.race([pass.then(() => 0), stopped.then(() => 1)]);
  } catch (error) {
    const { code, message, fix } = asFailure(error);
    await writeFile(result, JSON.stringify({ code, message, fix }));
    throw error;
  }
}
