// The processes of one OpenStack instance. Each has a process group and a log, NAME.log, of its own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, openSync, readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { sleep } from "../wait.ts";
import { PREFIX } from "./install.ts";

const START_TIMEOUT_MS = 480_000;

export function processesIn(folder) {
  // From a copy, so that Python leaves no compiled files in the repository.
  cpSync(join(import.meta.dirname, "python"), join(folder, "python"), { recursive: true });
  const environment = {
    PATH: `${join(PREFIX, "bin")}:${process.env.PATH}`,
    HOME: folder,
    PYTHONPATH: join(folder, "python"),
    EVENTLET_NO_GREENDNS: "yes",
    OS_KEYSTONE_CONFIG_DIR: folder,
    OS_NOVA_CONFIG_DIR: folder,
    OS_PLACEMENT_CONFIG_DIR: folder,
  };
  const daemons = new Map();
  const failureOf = (name) =>
    new Error(`${name} failed:\n${readFileSync(join(folder, `${name}.log`), "utf8").slice(-3000)}`);

  function launch(name, [program, ...args], env) {
    const log = openSync(join(folder, `${name}.log`), "a");
    const options = { cwd: folder, env: { ...environment, ...env }, stdio: ["ignore", log, log], detached: true };
    const child = spawn(program, args, options);
    return { pid: child.pid, child, exited: once(child, "exit") };
  }

  function killAll() {
    for (const { pid, child } of daemons.values()) if (isRunning(child)) process.kill(-pid, "SIGKILL");
  }
  process.once("exit", killAll);

  /** Polls until `probe` gives something truthy without throwing. A daemon that ends meanwhile ends the wait. */
  async function waitFor(what, probe) {
    for (const end = Date.now() + START_TIMEOUT_MS; Date.now() < end; await sleep(300)) {
      for (const [name, { child }] of daemons) if (!isRunning(child)) throw failureOf(name);
      if (await probe().catch(() => false)) return;
    }
    throw new Error(`Timed out waiting for ${what}; the logs are in ${folder}`);
  }

  return {
    start: (name, command, env) => void daemons.set(name, launch(name, command, env)),
    async run(name, command) {
      const [code] = await launch(name, command).exited;
      if (code !== 0) throw failureOf(name);
    },
    waitFor,
    listening: (port) =>
      waitFor(`port ${port}`, () => {
        const socket = connect(port, "127.0.0.1");
        return once(socket, "connect").finally(() => socket.destroy());
      }),
    pids: () => Object.fromEntries([...daemons].map(([name, { pid }]) => [name, pid])),
    /** Lets one daemon end in good order. */
    async end(name) {
      const { child, exited } = daemons.get(name);
      daemons.delete(name);
      child.kill("SIGTERM");
      await exited;
    },
    async stop() {
      killAll();
      process.off("exit", killAll);
      await Promise.all([...daemons.values()].map(({ exited }) => exited));
    },
  };
}

const isRunning = (child) => child.exitCode === null && child.signalCode === null;

/** The command that runs an OpenStack program, such as `nova.cmd.manage`, with its service's settings. */
export const program = (module, service, ...args) => [
  "python",
  "python/launch.py",
  module,
  `--config-file=${service}.conf`,
  ...args,
];
export const wsgiServer = (module, port) => ["python", "python/launch.py", "--serve", String(port), module];
