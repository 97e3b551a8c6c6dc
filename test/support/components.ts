// Finds the real programs that tests and the demo run, and installs the missing ones.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";

export const CACHE = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "stowage");

export function onPath(program) {
  return (process.env.PATH ?? "")
    .split(delimiter)
    .map((folder) => join(folder, program))
    .find((file) => existsSync(file));
}

/** The paths of `programs`, from PATH if it has them all, or else from conda-forge `packages` in the cache. */
export function condaPrograms(environmentName, packages, programs, { usePath = true } = {}) {
  const locate = (find) => Object.fromEntries(programs.map((program) => [program, find(program)]));
  if (usePath && programs.every(onPath)) return locate(onPath);

  const prefix = join(CACHE, environmentName);
  const cached = (program) => join(prefix, "bin", program);
  if (!programs.every((program) => existsSync(cached(program)))) {
    const installer = ["micromamba", "mamba", "conda"].find(onPath);
    if (!installer) {
      throw new Error(`Missing ${programs.join(", ")}. Put them on PATH, or install micromamba, mamba or conda.`);
    }
    console.error(`Installing ${packages.join(", ")} from conda-forge into ${prefix}`);
    mkdirSync(CACHE, { recursive: true });
    const verb = existsSync(join(prefix, "conda-meta")) ? "install" : "create";
    const args = [verb, "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", ...packages];
    execFileSync(installer, args, { stdio: ["ignore", 2, 2] });
  }
  return locate(cached);
}

/** Installs those of the Debian `packages` that are missing. It needs root. */
export function debianPackages(packages) {
  const installed = (name) =>
    spawnSync("dpkg-query", ["-W", "-f=${db:Status-Status}", name], { encoding: "utf8" }).stdout === "installed";
  const missing = packages.filter((name) => !installed(name));
  if (missing.length === 0) return;
  console.error(`Installing ${missing.join(", ")} with apt-get`);
  const options = { stdio: ["ignore", 2, 2], env: { ...process.env, DEBIAN_FRONTEND: "noninteractive" } };
  execFileSync("apt-get", ["update", "-q"], options);
  execFileSync("apt-get", ["install", "-y", "-q", "--no-install-recommends", ...missing], options);
}

/** Tests that mount or run pods need root on Linux. Elsewhere they are skipped, except in CI, where they fail. */
export const skipUnlessRoot = !process.env.CI && !(process.platform === "linux" && process.getuid() === 0);
