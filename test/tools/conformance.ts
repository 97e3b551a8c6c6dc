// npm run conformance -- BACKEND [--focus REGEX]
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { setup as build } from "../support/build.ts";
import { BACK_END_NAMES } from "../support/conformance/definitions.ts";
import { runConformance } from "../support/conformance/run.ts";
import { KUBERNETES_VERSION } from "../support/kubernetes-programs.ts";

function readOptions() {
  const { values, positionals } = parseArgs({ allowPositionals: true, options: { focus: { type: "string" } } });
  if (positionals.length !== 1 || !BACK_END_NAMES.includes(positionals[0]))
    throw new Error(`Name one back end: ${BACK_END_NAMES.join(", ")}`);
  if (process.getuid() !== 0) throw new Error("The suite runs pods and mounts volumes, so it needs root");
  return { backend: positionals[0], focus: new RegExp(values.focus ?? ".") };
}

function printReasons(title, specs) {
  const counts = new Map();
  for (const { message } of specs) counts.set(message, (counts.get(message) ?? 0) + 1);
  if (counts.size > 0) console.log(`${title}:`);
  for (const [reason, count] of counts) console.log(`${String(count).padStart(6)}  ${reason}`);
}

let options;
try {
  options = readOptions();
} catch (error) {
  console.error(error.message);
  process.exit(2);
}
// Exiting runs the handlers that stop the cluster.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

build();
const folder = mkdtempSync(join(tmpdir(), "stowage-suite-"));
console.log(`Running the storage suite of Kubernetes ${KUBERNETES_VERSION}. Follow it in ${folder}/suite.log`);
const { specs, leftovers } = await runConformance(options.backend, { folder, focus: options.focus });

const OTHERS = ["passed", "skipped", "left out"];
const [passed, skipped, leftOut] = OTHERS.map((wanted) => specs.filter(({ state }) => state === wanted));
const failed = specs.filter(({ state }) => !OTHERS.includes(state));
printReasons("Skipped by the suite", skipped);
printReasons("Left out", leftOut);
for (const { name, message } of failed) console.log(`FAILED ${name}\n${message}\n`);
for (const leftover of leftovers) console.log(`LEFT BEHIND ${leftover}`);
console.log(`${passed.length} passed, ${failed.length} failed, ${skipped.length} skipped, ${leftOut.length} left out`);
process.exit(passed.length > 0 && failed.length === 0 && leftovers.length === 0 ? 0 : 1);
