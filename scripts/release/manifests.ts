import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse, stringify } from "yaml";
import { ROOT, run, VERSION } from "./project.ts";

/** What `kubectl apply -k manifests` would apply with these components, as one file that names the released image. */
export function renderManifests(scratch: string, repository: string, components: readonly string[]): string {
  const folder = join(scratch, "manifests");
  cpSync(join(ROOT, "manifests"), folder, { recursive: true });
  const file = join(folder, "kustomization.yaml");
  const images = [{ name: "stowage", newName: repository, newTag: VERSION }];
  writeFileSync(file, stringify({ ...parse(readFileSync(file, "utf8")), images, components }));
  return run("kubectl", "kustomize", folder);
}
