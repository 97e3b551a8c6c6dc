// What every part of a release starts from.
import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import manifest from "../../package.json" with { type: "json" };

export const ROOT = join(import.meta.dirname, "../..");
export const VERSION = manifest.version;

export const imageRepository = (registry: string | undefined): string => (registry ? `${registry}/stowage` : "stowage");
export const chartRepository = (registry: string): string => `oci://${registry}/charts`;

/** Runs a program in the project's folder, and returns its output. What it says besides goes to the user. */
export function run(program: string, ...args: string[]): string {
  return execFileSync(program, args, { cwd: ROOT, encoding: "utf8", maxBuffer: 2 ** 28, stdio: ["ignore", "pipe", 2] });
}

export function isInstalled(program: string): boolean {
  return spawnSync(program, ["--help"]).error === undefined;
}
