import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { STOWAGE } from "./build.ts";
import { until } from "./wait.ts";

/** Only what the test sets reaches the command, so it can find no cluster but the test's own. */
const isolated = (env) => ({ PATH: process.env.PATH, HOME: "/nonexistent", ...env });

/** Runs a command to its end. */
export async function runCommand(program, args, { env = {}, cwd } = {}) {
  const child = spawn(program, args, { env: isolated(env), cwd, stdio: ["ignore", "pipe", "pipe"] });
  const text = async (stream) => Buffer.concat(await stream.toArray()).toString();
  const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
  return { code, stdout, stderr };
}

export const runStowage = (args, env) => runCommand(process.execPath, [STOWAGE, ...args], { env });

/** Starts the built controller as a real process. */
export function startController(env, { args = [], command = [process.execPath, STOWAGE] } = {}) {
  const [program, ...before] = command;
  const child = spawn(program, [...before, ...args], {
    env: isolated({ HTTP_ADDRESS: "127.0.0.1:0", ...env }),
    stdio: ["ignore", "pipe", "pipe"],
  });
  const lines = [];
  for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", (line) => lines.push(line));
  const exited = once(child, "close").then(([code]) => code);
  const killOnExit = () => child.kill("SIGKILL");
  process.setMaxListeners(0).once("exit", killOnExit);
  void exited.then(() => process.off("exit", killOnExit));

  const logged = (pattern, options) =>
    until(`a log line like ${pattern}`, () => lines.find((line) => pattern.test(line)), options).catch((error) => {
      throw new Error(`${error.message}\n${lines.slice(-20).join("\n")}`);
    });
  let port;
  const http = async (path) => {
    port ??= JSON.parse(await logged(/"msg":"started"/)).port;
    const reply = await fetch(`http://127.0.0.1:${port}${path}`, { signal: AbortSignal.timeout(10_000) });
    return { status: reply.status, text: await reply.text() };
  };
  return {
    pid: child.pid,
    env,
    /** Everything that it has printed. */
    lines,
    exited,
    logged,
    http,
    isRunning: () => child.exitCode === null && child.signalCode === null,
    ready: () => until("/readyz", async () => (await http("/readyz")).status === 200),
    working: () => logged(/"msg":"provisioning"/),
    /** The sum of the samples whose name and labels start with `prefix`. */
    metric: async (prefix) =>
      (await http("/metrics")).text
        .split("\n")
        .filter((line) => line.startsWith(prefix))
        .reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0),
    signal: (name) => child.kill(name),
    /** Resolves with the exit code. */
    stop: (name = "SIGTERM") => (child.kill(name), exited),
    kill: () => (child.kill("SIGKILL"), exited),
  };
}
