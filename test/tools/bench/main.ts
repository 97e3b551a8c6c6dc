// Measures the built command against a real control plane and each back end. It needs Linux, for /proc.
import { writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { setup as build } from "../../support/build.ts";
import { KUBERNETES_VERSION } from "../../support/kubernetes-programs.ts";
import { cinderCsi } from "./cinder-csi.ts";
import { cinder } from "./cinder.ts";
import { claims, cpu, jobs, memory } from "./claims.ts";
import { COPYING } from "./copying.ts";
import { footprint, isolation, recovery, requests, startUp } from "./economy.ts";
import { chartOf, tableOf } from "./figures.ts";
import { drain, moves } from "./moves.ts";
import { polls } from "./polls.ts";
import { SCALE } from "./scale.ts";
import { PLUGINS, WIDE } from "./wide.ts";

const USUAL = { "cinder-csi": cinderCsi, claims, cpu, requests, jobs, drain };
const COSTS = { cinder, moves, polls, memory, footprint, isolation, recovery, start: startUp };
const MEASURES = { ...USUAL, ...COSTS, ...SCALE, ...WIDE, ...PLUGINS, ...COPYING };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    runs: { type: "string", default: "5" },
    chart: { type: "string", default: "bench.svg" },
    against: { type: "string" },
  },
});
const chosen = positionals.length > 0 ? positionals : Object.keys(USUAL);
if (chosen.some((name) => !Object.hasOwn(MEASURES, name)) || !(Number(values.runs) >= 1)) {
  console.error(
    `Usage: npm run bench -- [--runs N] [--chart FILE] [--against STOWAGE.js] [${Object.keys(MEASURES).join(" ")}]`,
  );
  process.exit(2);
}
// The control plane is stopped on exit, which a signal's default action would skip.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

build();
const figures = [];
for (const name of chosen) {
  const found = await MEASURES[name]({ runs: Number(values.runs), against: values.against });
  console.error(`${name}:\n${tableOf(found).split("\n").slice(2).join("\n")}`);
  figures.push(...found);
}
writeFileSync(values.chart, chartOf(figures));
console.log(`\n${cpus().length} × ${cpus()[0].model}, Node ${process.version}, Kubernetes ${KUBERNETES_VERSION}\n`);
console.log(`${tableOf(figures)}\n\nChart: ${values.chart}`);
