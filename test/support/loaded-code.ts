import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** The text of every file that a process has loaded. `run` runs it to its end, with these variables. */
export async function codeLoadedBy(run) {
  const folder = mkdtempSync(join(tmpdir(), "stowage-coverage-"));
  try {
    await run({ NODE_V8_COVERAGE: folder });
    const { result } = JSON.parse(readFileSync(join(folder, readdirSync(folder)[0]), "utf8"));
    const files = result.filter(({ url }) => url.startsWith("file:")).map(({ url }) => fileURLToPath(url));
    return files.map((file) => readFileSync(file, "utf8")).join("\n");
  } finally {
    rmSync(folder, { recursive: true });
  }
}
