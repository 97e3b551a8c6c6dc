// The programs of a move's two pods, as plain processes in a sandbox.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { STOWAGE } from "./build.ts";
import { unique } from "./rig.ts";

export const KEY = "the key of this move";
let lastPort = 9000;

export async function newFileSystem(box, type, size = "400M") {
  const path = box.mkdir(unique(type));
  await box.shell('truncate -s $2 "$0.img"; mkfs.$1 -q "$0.img"; mount -o loop "$0.img" "$0"', path, type, size);
  return path;
}

/** Gives a function that makes a pass, and resolves with its termination message if it fails. */
export function startCopy(box, source, target) {
  const port = ++lastPort;
  const copy = [process.execPath, STOWAGE, "copy"];
  const sender = box.start(`send-${port}`, [...copy, "send", "--path", source, "--port", port], {
    env: { MOVE_KEY: KEY },
  });
  const pass = async (name, more = {}) => {
    const [orders, result] = ["orders", "result"].map((kind) => join(box.folder, unique(kind)));
    writeFileSync(
      orders,
      JSON.stringify({ host: "127.0.0.1", port, pass: name, mode: "copy", mustBeEmpty: false, ...more }),
    );
    const flags = ["--path", target, "--orders", orders, "--result", result];
    return box.run("env", `MOVE_KEY=${KEY}`, ...copy, name, ...flags).then(
      () => undefined,
      () => JSON.parse(readFileSync(result, "utf8")),
    );
  };
  return Object.assign(pass, { port, stop: () => sender.stop() });
}
