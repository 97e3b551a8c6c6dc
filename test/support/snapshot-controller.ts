// Kubernetes' own snapshot-controller and its CRDs, from the Go registry: built once into the cache.
import { execFile, spawn } from "node:child_process";
import { existsSync, mkdirSync, openSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { CACHE, condaPrograms } from "./components.ts";

const MODULE = "github.com/kubernetes-csi/external-snapshotter";
const VERSION = "v8.7.1";
export const SNAPSHOTTER = { module: `${MODULE}/v8`, version: VERSION };
const BUILT = join(CACHE, `snapshot-controller-${VERSION}`);
const run = promisify(execFile);

export async function installSnapshotController() {
  if (existsSync(join(BUILT, "group-crds"))) return;
  const { go } = condaPrograms("go", ["go"], ["go"]);
  console.error(`Building the snapshot-controller into ${BUILT}`);
  mkdirSync(join(BUILT, "crds"), { recursive: true });
  // Without inlining and optimisation it compiles in half the time.
  const script = `
    go=$1 module=$2 version=$3
    [ -e group-crds ] && exit
    if [ ! -e snapshot-controller ]; then
      printf 'module lab\\ngo 1.26\\nrequire %s/v8 %s\\n' "$module" "$version" > go.mod
      "$go" build -mod=mod -buildvcs=false -gcflags='all=-N -l' -ldflags='-s -w' -o building "$module/v8/cmd/snapshot-controller"
      mv building snapshot-controller
    fi
    "$go" mod download "$module/client/v8"
    crds=$("$go" list -mod=mod -m -f '{{.Dir}}' "$module/client/v8")/config/crd
    install -m 644 "$crds"/snapshot.storage*.yaml crds
    install -m 644 -D -t groups "$crds"/groupsnapshot.storage*.yaml
    mv groups group-crds`;
  await run("flock", [BUILT, "sh", "-ec", script, "sh", go, MODULE, VERSION], {
    cwd: BUILT,
    env: { ...process.env, CGO_ENABLED: "0" },
  });
}

/** Adds the CRDs to a control plane, given by its `info`, and runs the controller. Resolves with what stops it. */
export async function startSnapshotController({ programs, kubeconfig, folder }, { withGroups = false } = {}) {
  await installSnapshotController();
  const kubectl = (...args) => run(programs.kubectl, [`--kubeconfig=${kubeconfig}`, `--cache-dir=${folder}`, ...args]);
  const files = ["crds", ...(withGroups ? ["group-crds"] : [])].flatMap((crds) => ["-f", join(BUILT, crds)]);
  await kubectl("apply", "--validate=false", ...files);
  await kubectl("wait", "--for=condition=established", ...files);
  const log = openSync(join(folder, "snapshot-controller.log"), "a");
  const flags = [
    `--kubeconfig=${kubeconfig}`,
    `--feature-gates=CSIVolumeGroupSnapshot=${withGroups}`,
    "--kube-api-qps=500",
    "--kube-api-burst=1000",
    "--retry-interval-start=200ms",
    "--retry-interval-max=3s",
  ];
  const child = spawn(join(BUILT, "snapshot-controller"), flags, { stdio: ["ignore", log, log] });
  const stop = () => void child.kill("SIGKILL");
  process.once("exit", stop);
  return stop;
}
