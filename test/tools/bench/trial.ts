// One trial: a fresh control plane, a provisioner, and a watch that notes when each claim binds.
import { readFileSync } from "node:fs";
import https from "node:https";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { mapLimited } from "../../../src/base/async.ts";
import { startControlPlane } from "../../support/control-plane.ts";
import { deploy, unique } from "../../support/rig.ts";
import { sleep, until } from "../../support/wait.ts";

const FLOOR = [process.execPath, join(import.meta.dirname, "floor.js")];
const SCRIPTS = { floor: FLOOR, intent: [...FLOOR, "--intent"] };
const CLIENTS = 32;
const TICKS_PER_SECOND = 100;
const LONG = { timeout: 1_800_000, interval: 50 };

export function cpuMsOf(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return ((Number(fields[11]) + Number(fields[12])) * 1000) / TICKS_PER_SECOND;
}

export function peakMibOf(pid) {
  return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
}

/** Notes when each claim first shows as Bound. A watcher that falls behind is cut off, so it resumes. */
function watchBindings({ server, ca, token }, namespace) {
  const boundAt = new Map();
  const waiters = new Map();
  let [request, version, stopped] = [undefined, "0", false];
  const note = (line) => {
    const { object } = JSON.parse(line);
    version = object.metadata.resourceVersion ?? "0";
    if (object.status?.phase !== "Bound" || boundAt.has(object.metadata.name)) return;
    boundAt.set(object.metadata.name, performance.now());
    waiters.get(object.metadata.name)?.();
  };
  const connect = () => {
    const url = `${server}/api/v1/namespaces/${namespace}/persistentvolumeclaims?watch=true&resourceVersion=${version}`;
    request = https.get(url, { ca, headers: { authorization: `Bearer ${token}` } }, (input) =>
      createInterface({ input })
        .on("line", note)
        .on("error", () => {})
        .on("close", () => stopped || connect()),
    );
    request.on("error", () => {});
  };
  connect();
  return {
    async boundAt(name) {
      if (!boundAt.has(name)) await new Promise((resolve) => waiters.set(name, resolve));
      return boundAt.get(name);
    },
    stop: () => ((stopped = true), request.destroy()),
  };
}

/** `subject` is `floor`, `intent` (the floor with an intent), `plain` (Stowage without CHAP), `chap`, or absent to start nothing. */
export async function trial({ subject, simulator }, measure) {
  const cluster = await startControlPlane();
  const parameters = { chapauthenabled: String(subject === "chap") };
  const rig = await deploy(cluster.info, { start: false, simulator, storageClass: { parameters } });
  const bindings = watchBindings(cluster.info.access, rig.tenant);

  /** Creates claims as fast as the API server takes them; the time runs from the first request to the last Bound. */
  async function burst(count) {
    const names = Array.from({ length: count }, () => unique("claim"));
    const started = performance.now();
    await mapLimited(names, CLIENTS, (name) => rig.claim({ name }));
    return { names, ms: Math.max(...(await Promise.all(names.map(bindings.boundAt)))) - started };
  }

  async function singles(count) {
    const latencies = [];
    for (let index = 0; index < count; index++) {
      await sleep(120);
      latencies.push((await burst(1)).ms);
    }
    return latencies;
  }

  /** Waits until Stowage has also done what it put off: finalizers and events. */
  async function drained() {
    const { stowage } = rig;
    await until(
      "Stowage to go idle",
      async () => {
        const before = cpuMsOf(stowage.pid);
        await sleep(500);
        return cpuMsOf(stowage.pid) - before <= 10 && (await stowage.metric("stowage_queue_depth")) === 0;
      },
      LONG,
    );
  }

  try {
    if (subject) await rig.spawn({}, { command: SCRIPTS[subject] }).working();
    // The benchmark's own TLS handshakes are no part of what it measures.
    await Promise.all(Array.from({ length: CLIENTS }, () => rig.api.request("GET", "/version")));
    // The control plane is still busy with its own start.
    await sleep(1_000);
    return await measure({ cluster, rig, subject, burst, singles, drained });
  } finally {
    bindings.stop();
    await rig.close();
    await cluster.stop();
  }
}
