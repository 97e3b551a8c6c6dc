import { execFileSync } from "node:child_process";
import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "../..");
/** The built command, which tests run as a real process. */
export const STOWAGE = join(ROOT, "dist/stowage.js");

export function setup() {
  execFileSync(process.execPath, ["scripts/build.js"], { cwd: ROOT, stdio: "inherit" });
}
