import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseDocument } from "yaml";
import { ROOT, VERSION } from "./project.ts";

/** Copies the chart into `scratch` as it is released, so that it needs no image value, and returns its folder. */
export function stampChart(scratch: string, repository: string): string {
  const folder = join(scratch, "chart");
  cpSync(join(ROOT, "chart"), folder, { recursive: true });
  const edits = [
    ["Chart.yaml", ["version"], VERSION],
    ["Chart.yaml", ["appVersion"], VERSION],
    ["values.yaml", ["image", "repository"], repository],
  ] as const;
  for (const [file, path, value] of edits) {
    const document = parseDocument(readFileSync(join(folder, file), "utf8"));
    document.setIn(path, value);
    writeFileSync(join(folder, file), document.toString({ lineWidth: 0 }));
  }
  return folder;
}
