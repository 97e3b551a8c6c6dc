// Decides when each test file begins. Some files keep the CPU busy and others mostly wait, so no fixed number of
// workers suits them all: a few files always run, and one more joins them whenever the CPU has time to spare.
import { once } from "node:events";
import { createServer } from "node:net";
import { cpus } from "node:os";

const ALWAYS_RUNNING = 3;
/** Long enough for the file that joined last to show what it costs. */
const PERIOD_MS = 2_000;
const SPARE_CORES = 0.4;

const idleMs = () => cpus().reduce((sum, { times }) => sum + times.idle, 0);

/** A file's worker connects, waits for a byte, and keeps the connection until it ends. See take-turn.ts. */
export async function setup(project) {
  const [connected, running] = [new Set(), new Set()];
  function admit(most = ALWAYS_RUNNING) {
    for (const worker of connected) {
      if (running.size >= most || running.has(worker)) continue;
      running.add(worker);
      worker.write("\n");
    }
  }
  const server = createServer((worker) => {
    connected.add(worker);
    worker.on("error", () => {}).on("close", () => (connected.delete(worker), running.delete(worker), admit()));
    worker.resume();
    admit();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  project.provide("turnsPort", server.address().port);

  let last = { idle: idleMs(), at: performance.now() };
  const timer = setInterval(() => {
    const now = { idle: idleMs(), at: performance.now() };
    if ((now.idle - last.idle) / (now.at - last.at) >= SPARE_CORES) admit(running.size + 1);
    last = now;
  }, PERIOD_MS);
  return () => {
    clearInterval(timer);
    server.close();
  };
}
