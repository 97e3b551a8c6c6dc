// npm run chaos -- [--seed N] [--kills N] [--claims N] [--takeovers N] [--backend NAME]
import { availableParallelism, cpus, loadavg } from "node:os";
import { parseArgs } from "node:util";
import { BACK_ENDS } from "../support/back-ends.ts";
import { setup as build } from "../support/build.ts";
import { LEASE_SECONDS, runChaos } from "../support/chaos/run.ts";
import { startControlPlane } from "../support/control-plane.ts";

const DEFAULTS = { seed: "1", kills: "200", claims: "2000", takeovers: "5", backend: "heketi-block" };

function readOptions() {
  const options = Object.entries(DEFAULTS).map(([name, value]) => [name, { type: "string", default: value }]);
  const { backend, ...numbers } = parseArgs({ options: Object.fromEntries(options) }).values;
  if (!(backend in BACK_ENDS)) throw new Error(`--backend must be one of ${Object.keys(BACK_ENDS).join(", ")}`);
  const whole = ([name, value]) => {
    if (/^\d+$/.test(value)) return [name, Number(value)];
    throw new Error(`--${name} must be a whole number`);
  };
  return { backend, ...Object.fromEntries(Object.entries(numbers).map(whole)) };
}

function printSummary({ faults, claims, volumes, copies, takeoverMs }) {
  const listed = (counts) => Object.entries(counts).map(([name, count]) => `\n  ${name}: ${count}`);
  for (const [title, counts] of Object.entries({
    Faults: faults,
    Claims: claims,
    Volumes: volumes,
    ...(copies && { Copies: copies }),
  })) {
    console.log(`${title}:${listed(counts).join("")}`);
  }
  for (const [signal, targetMs] of Object.entries({ SIGTERM: 1_000, SIGKILL: LEASE_SECONDS * 1_000 + 1_000 })) {
    const times = takeoverMs[signal].toSorted((one, other) => one - other);
    const verdict = times.at(-1) <= targetMs ? "met" : "MISSED";
    if (times.length > 0) console.log(`Takeover after ${signal}: ${times.join(", ")} ms (${targetMs} ms: ${verdict})`);
  }
}

let options;
try {
  options = readOptions();
} catch (error) {
  console.error(error.message);
  process.exit(2);
}
// Exiting runs the handlers that stop the control plane and the replicas.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

build();
const controlPlane = await startControlPlane();
const started = performance.now();
const seconds = () => Math.round((performance.now() - started) / 1000);
console.log(`${JSON.stringify(options)}, Kubernetes ${controlPlane.info.version}, Node ${process.version}`);
try {
  const progress = (message) => console.error(`${seconds()} s: ${message}`);
  printSummary(await runChaos(controlPlane, { ...options, progress }));
  console.log(`PASSED in ${seconds()} s: every invariant holds.`);
} catch (error) {
  console.log(`FAILED after ${seconds()} s: ${error.stack}`);
  process.exitCode = 1;
} finally {
  console.log(`${availableParallelism()} × ${cpus()[0].model}, load average ${loadavg()[1].toFixed(1)}`);
  await controlPlane.stop();
}
