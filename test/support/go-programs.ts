// Builds Go programs from the Go registry.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { condaPrograms } from "./components.ts";

// The module k8s.io/kubernetes expects its libraries in its own repository, so each is replaced by its published version.
const SCRIPT = `
go=$1 kubernetes=$2 commands=$3; shift 3
[ -e built ] && exit
printf 'module lab\\ngo 1.26\\n' > go.mod
for module; do "$go" mod edit -require "$module"; done
if [ "$kubernetes" ]; then
  "$go" mod edit -require "k8s.io/kubernetes@v$kubernetes"
  theirs=$(cd / && "$go" list -m -f '{{.GoMod}}' "k8s.io/kubernetes@v$kubernetes")
  sed -n "s|^\\s*\\(k8s.io/[a-z-]*\\) => ./staging.*|replace \\1 => \\1 v0.\${kubernetes#1.}|p" "$theirs" >> go.mod
fi
eval "$commands"
touch built`;

/** Without inlining and optimisation, Go compiles in half the time. */
export const UNOPTIMISED = "'-gcflags=all=-N -l'";

/**
 * Runs the shell `commands` once in `folder`, where they find Go as "$go". They may use the `modules`, given as
 * `PATH@VERSION`, and that version of `kubernetes` itself.
 */
export function buildGo(folder, { commands, kubernetes = "", modules = [] }) {
  if (existsSync(`${folder}/built`)) return;
  const { go } = condaPrograms("go", ["go"], ["go"]);
  console.error(`Building into ${folder}, which takes minutes`);
  mkdirSync(folder, { recursive: true });
  execFileSync("flock", [folder, "sh", "-ec", SCRIPT, "sh", go, kubernetes, commands, ...modules], {
    cwd: folder,
    env: { ...process.env, CGO_ENABLED: "0", GOFLAGS: "-mod=mod -buildvcs=false" },
    stdio: ["ignore", 2, 2],
  });
}
