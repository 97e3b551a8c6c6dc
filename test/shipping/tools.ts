// The real tools that install and watch Stowage, and what they make of the shipped files.
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll } from "vitest";
import { parseAllDocuments } from "yaml";
import { ROOT } from "../support/build.ts";
import { condaPrograms, unpackedProgram } from "../support/components.ts";
import { kubernetesPrograms } from "../support/kubernetes-programs.ts";
import { runCommand } from "../support/process.ts";

export const CHART = join(ROOT, "chart");
export const read = (path) => readFileSync(join(ROOT, path), "utf8");
export const parseObjects = (text) => parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);
export const ofKind = (objects, kind) => objects.filter((object) => object.kind === kind);
export const containerOf = (workload) => workload.spec.template.spec.containers[0];

const scratch = mkdtempSync(join(tmpdir(), "stowage-shipping-"));
const removeScratch = () => rmSync(scratch, { recursive: true, force: true });
if (process.env.VITEST) afterAll(removeScratch);
else process.once("exit", removeScratch);

/** A new folder, which is removed after the test file. */
export const newFolder = () => mkdtempSync(join(scratch, "x"));

export function newFile(content) {
  const file = join(newFolder(), "file.yaml");
  writeFileSync(file, typeof content === "string" ? content : JSON.stringify(content));
  return file;
}

/** Resolves with the standard output, or rejects with all that was printed. */
export async function succeed(program, args, options) {
  const { code, stdout, stderr } = await runCommand(program, args, options);
  if (code !== 0) throw new Error(`${program} ${args.join(" ")} exited with ${code}:\n${stdout}${stderr}`);
  return stdout;
}

/** Only commands that need no cluster are run without one. */
const reaching = (cluster) => ({ env: { HOME: scratch, KUBECONFIG: cluster?.kubeconfig ?? join(scratch, "none") } });

export const kubectl = (args, cluster) => succeed(kubernetesPrograms().kubectl, args, reaching(cluster));
export const helmPath = () => condaPrograms("helm", ["kubernetes-helm"], ["helm"]).helm;
export const helm = (args, cluster) => succeed(helmPath(), args, reaching(cluster));

/** conda-forge's prometheus has no promtool. */
export const promtoolPath = () => unpackedProgram("prometheus", "promtool");

export const kustomize = async (folder) => parseObjects(await kubectl(["kustomize", folder]));
export const renderChart = async (values, namespace = "stowage", ...flags) =>
  parseObjects(
    await helm(["template", "stowage", CHART, "--namespace", namespace, "--values", newFile(values), ...flags]),
  );

/** A copy of manifests/ with the edits that docs/install.md describes. */
export function editedManifests({ namespace = "stowage", name, components = [], append = "" }) {
  const folder = newFolder();
  cpSync(join(ROOT, "manifests"), folder, { recursive: true });
  const edit = (file, change) => writeFileSync(join(folder, file), change(readFileSync(join(folder, file), "utf8")));
  edit("kustomization.yaml", (text) => text.replace(/^namespace: .*/m, `namespace: ${namespace}`) + append);
  for (const one of components) edit("kustomization.yaml", (text) => text.replace(`# - ${one}`, `- ${one}`));
  if (name) edit("settings.yaml", (text) => text.replace(/value: .*/, `value: ${name}`));
  return folder;
}

/** Copies what a commit of the working tree would hold, so that nothing runs in the checkout itself. */
export function copyOfProject() {
  const folder = newFolder();
  const ignored = new Set([".git", "node_modules", "dist", "release", ".env"].map((name) => join(ROOT, name)));
  cpSync(ROOT, folder, { recursive: true, filter: (path) => !ignored.has(path) });
  return folder;
}

/** The user's own settings, such as a registry and its CA, without those that `npm test` adds. */
export const userEnvironment = () =>
  Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(?!config_(registry|cafile))|NODE_ENV$|GIT_(DIR|INDEX))/.test(name),
    ),
  );
