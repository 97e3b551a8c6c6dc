// Measures the built command against a real control plane and the Heketi simulator. It needs Linux, for /proc.
import { writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { setup as build } from "../../support/build.ts";
import { KUBERNETES_VERSION } from "../../support/control-plane.ts";
import { growth, recovery, requests } from "./economy.ts";
import { chartOf, tableOf } from "./figures.ts";
import { burstOf, isolation, single, slowJobs, startUp } from "./speed.ts";

const MEASURES = {
  single,
  burst300: burstOf(300),
  burst1000: burstOf(1000),
  jobs: slowJobs,
  requests,
  isolation,
  recovery,
  start: startUp,
  growth,
};

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { runs: { type: "string", default: "5" }, chart: { type: "string", default: "bench.svg" } },
});
const chosen = positionals.length > 0 ? positionals : Object.keys(MEASURES);
if (chosen.some((name) => !Object.hasOwn(MEASURES, name)) || !(Number(values.runs) >= 1)) {
  console.error(`Usage: npm run bench -- [--runs N] [--chart FILE] [${Object.keys(MEASURES).join(" ")}]`);
  process.exit(2);
}
// The control plane is stopped on exit, which a signal's default action would skip.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

build();
const figures = [];
for (const name of chosen) {
  const found = await MEASURES[name](Number(values.runs));
  console.error(`${name}:\n${tableOf(found).split("\n").slice(2).join("\n")}`);
  figures.push(...found);
}
writeFileSync(values.chart, chartOf(figures));
console.log(`\n${cpus().length} × ${cpus()[0].model}, Node ${process.version}, Kubernetes ${KUBERNETES_VERSION}\n`);
console.log(`${tableOf(figures)}\n\nChart: ${values.chart}`);
