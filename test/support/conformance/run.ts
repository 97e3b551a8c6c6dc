// Runs Kubernetes' external storage suite on one back end.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { openSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { randomStream } from "../chaos/random.ts";
import { until } from "../wait.ts";
import { startCluster } from "./clusters.ts";
import { definitionsOf, roleFor, whyLeftOut } from "./definitions.ts";
import { writeSuiteImages } from "./images.ts";
import { installSuite } from "./install.ts";

/** A spec mostly waits, so many run at once. An emulated guest has less time to spare. */
const specsAtOnce = (backend) => (backend === "heketi-block" ? 4 : 12);
/** Every back end runs this one, so that no sample is all skipped. */
const ALWAYS_SAMPLED = /\(default fs\)\] volumes should store data/;

const escaped = (text) => text.replace(/[^\w ]/g, "\\$&").replace(/ +/g, " +");

function sampleOf(names, { size, seed }) {
  const quick = names.filter((name) => !/\[(Serial|Slow)\]/.test(name) && !ALWAYS_SAMPLED.test(name));
  const random = randomStream(seed, "specs");
  return [
    names.find((name) => ALWAYS_SAMPLED.test(name)),
    ...Array.from({ length: size }, () => random.takeFrom(quick)),
  ];
}

/**
 * Resolves with `specs`, each a `name`, a `state` and a `message`, and with the `leftovers` of the run. Logs go to
 * `folder`. `focus` is a RegExp for the specs' names, and `sample` a `size` and a `seed`.
 */
export async function runConformance(backend, { folder, focus = /./, sample }) {
  const programs = installSuite();
  const cleanUps = [];
  try {
    const cluster = await startCluster(backend, { folder, cleanUps, images: writeSuiteImages(folder, programs) });
    cleanUps.push(() => writeFileSync(join(folder, "stowage.log"), cluster.controller.lines.join("\n")));
    const ginkgo = runnerFor(programs, cluster, await definitionsOf(backend, cluster), folder);

    const listed = (await ginkgo(["--dry-run"])).map(({ name }) => name);
    const names = listed.filter((name) => name.includes(`[Class: ${roleFor(name, cluster)}]`) && focus.test(name));
    const leftOut = names.map((name) => ({ name, state: "left out", message: whyLeftOut(backend, name) }));
    const wanted = leftOut.filter(({ message }) => !message).map(({ name }) => name);
    const chosen = new Set(sample ? sampleOf(wanted, sample) : wanted);
    const focuses = [...chosen].map((name) => `--focus=${escaped(name)}$`);
    const ran = chosen.size > 0 ? await ginkgo([`--procs=${specsAtOnce(backend)}`, ...focuses]) : [];
    const specs = ran.filter(({ name, state }) => chosen.has(name) || state !== "skipped");
    return { specs: [...specs, ...leftOut.filter(({ message }) => message)], leftovers: await leftoversOf(cluster) };
  } finally {
    for (const cleanUp of cleanUps.toReversed()) await cleanUp();
  }
}

/** Returns a function that runs Ginkgo with further flags, and resolves with the specs of its report. */
function runnerFor({ ginkgo, suite }, { info }, definitions, folder) {
  const suiteFlags = definitions.map((definition, index) => {
    const file = join(folder, `driver-${index}.json`);
    writeFileSync(file, JSON.stringify(definition));
    return `-storage.testdriver=${file}`;
  });
  suiteFlags.push(`-kubeconfig=${info.kubeconfig}`, "-provider=skeleton");
  const env = { HOME: folder, PATH: `${dirname(info.programs.kubectl)}:${process.env.PATH}`, GOMAXPROCS: "1" };

  return async (flags) => {
    const log = openSync(join(folder, "suite.log"), "w");
    const usual = ["--no-color", "--timeout=6h", "--seed=1", "--silence-skips", "-v", "--skip=^$"];
    const report = [`--output-dir=${folder}`, "--json-report=report.json"];
    const args = [...usual, ...report, ...flags, suite, "--", ...suiteFlags];
    const child = spawn(ginkgo, args, { cwd: folder, env, stdio: ["ignore", log, log], detached: true });
    const killAll = () => process.kill(-child.pid, "SIGKILL");
    process.once("exit", killAll);
    await once(child, "exit");
    process.off("exit", killAll);

    const [{ SpecReports: specs }] = JSON.parse(readFileSync(join(folder, "report.json"), "utf8"));
    if (!specs) throw new Error(`The suite did not start:\n${readFileSync(join(folder, "suite.log"), "utf8")}`);
    return specs.map(({ ContainerHierarchyTexts, LeafNodeText, State, Failure }) => ({
      name: [...(ContainerHierarchyTexts ?? []), LeafNodeText].join(" "),
      state: State,
      message: Failure?.Message,
    }));
  };
}

/** The last specs' namespaces are still being deleted when the suite ends. */
async function leftoversOf({ sim, mounts }) {
  const list = async () => [
    ...[...(await sim.volumes()), ...((await sim.snapshots?.()) ?? [])].map(({ id, name }) => `${name} (${id})`),
    ...(await mounts()),
  ];
  const isEmpty = async () => (await list()).length === 0;
  return until("the back end to be empty", isEmpty, { timeout: 180_000 }).then(() => [], list);
}
