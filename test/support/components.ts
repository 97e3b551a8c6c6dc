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

/** Runs a shell script while no other test file is installing. Its arguments are "$@". */
export function installAlone(script, args, env = process.env) {
  mkdirSync(CACHE, { recursive: true });
  execFileSync("flock", [join(CACHE, "install.lock"), "sh", "-ec", script, "sh", ...args], {
    stdio: ["ignore", 2, 2],
    env,
  });
}

/** The paths of `programs`, from PATH if it has them all, or else from conda-forge `packages` in the cache. */
export function condaPrograms(environmentName, packages, programs, { usePath = true } = {}) {
  const locate = (find) => Object.fromEntries(programs.map((program) => [program, find(program)]));
  if (usePath && programs.every(onPath)) return locate(onPath);

  const prefix = join(CACHE, environmentName);
  const cached = (program) => join(prefix, "bin", program);
  // Programs appear before their libraries do, so only this mark shows that an installation has finished.
  const finished = join(prefix, `.installed-${packages.join("+")}`);
  if (!existsSync(finished)) {
    const installer = ["micromamba", "mamba", "conda"].find(onPath);
    if (!installer) {
      throw new Error(`Missing ${programs.join(", ")}. Put them on PATH, or install micromamba, mamba or conda.`);
    }
    console.error(`Installing ${packages.join(", ")} from conda-forge into ${prefix}`);
    const script = `
      installer=$1 prefix=$2 finished=$3; shift 3
      [ -e "$finished" ] && exit
      [ -d "$prefix/conda-meta" ] && verb=install || verb=create
      "$installer" "$verb" -y -q -p "$prefix" --override-channels -c conda-forge "$@"
      touch "$finished"`;
    installAlone(script, [installer, prefix, finished, ...packages]);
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
  const script = 'apt-get update -q; apt-get install -y -q --no-install-recommends "$@"';
  installAlone(script, missing, { ...process.env, DEBIAN_FRONTEND: "noninteractive" });
}

/** The path of a program from a Debian package that is only unpacked, since installing it would start a server. */
export function unpackedProgram(debianPackage, name) {
  const program = onPath(name) ?? join(CACHE, name);
  if (existsSync(program)) return program;
  if (!onPath("apt-get")) throw new Error(`Missing ${name}. Put it on PATH.`);
  console.error(`Unpacking ${name} from Debian's ${debianPackage} into ${CACHE}`);
  // Package lists of its own need no root.
  const script = `package=$1 program=$2 folder=$2.unpacking
    [ -e "$program" ] && exit
    rm -rf "$folder"; mkdir -p "$folder/partial"; cd "$folder"
    apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD" update
    apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD" download "$package"
    dpkg-deb -x "$package"_*.deb . && mv "usr/bin/\${program##*/}" "$program"
    cd /; rm -r "$folder"`;
  installAlone(script, [debianPackage, program]);
  return program;
}

/** Tests that mount or run pods need root on Linux. Elsewhere they are skipped, except in CI, where they fail. */
export const skipUnlessRoot = !process.env.CI && !(process.platform === "linux" && process.getuid() === 0);
