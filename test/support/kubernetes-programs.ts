// Kubernetes' own programs, in the version that KUBERNETES_VERSION names.
import { join } from "node:path";
import { CACHE, condaPrograms } from "./components.ts";
import { buildGo } from "./go-programs.ts";

export const KUBERNETES_VERSION = process.env.KUBERNETES_VERSION ?? "1.34.3";

const LAST_ON_CONDA = 34;
const COMMANDS = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet"];

function minorOf(version) {
  const [, minor] = /^1\.(\d+)\.\d+$/.exec(version) ?? [];
  if (!minor) throw new Error(`KUBERNETES_VERSION must be a whole version, such as 1.37.2, and not "${version}"`);
  return Number(minor);
}

export const isBuiltHere = (version) => minorOf(version) > LAST_ON_CONDA;

function builtPrograms(version) {
  const folder = join(CACHE, `k8s-${version}`);
  const stamps = Object.entries({ gitVersion: `v${version}`, gitMajor: 1, gitMinor: minorOf(version) });
  const flags = stamps.map(([name, value]) => `-X k8s.io/component-base/version.${name}=${value}`).join(" ");
  const packages = COMMANDS.map((command) => `k8s.io/kubernetes/cmd/${command}`).join(" ");
  buildGo(folder, { kubernetes: version, commands: `"$go" build -ldflags='-s -w ${flags}' -o bin/ ${packages}` });
  return Object.fromEntries(COMMANDS.map((command) => [command, join(folder, "bin", command)]));
}

/** The control plane's programs and kubectl. The scheduler lies beside the controller manager. */
export function kubernetesPrograms(version = KUBERNETES_VERSION) {
  if (isBuiltHere(version)) return { ...condaPrograms("etcd", ["etcd"], ["etcd"]), ...builtPrograms(version) };
  return condaPrograms(
    `k8s-${version}`,
    [`kubernetes-server=${version}`, `kubernetes-client=${version}`, "etcd"],
    ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"],
    { usePath: !process.env.KUBERNETES_VERSION },
  );
}

export function kubeletProgram(version = KUBERNETES_VERSION) {
  if (isBuiltHere(version)) return builtPrograms(version).kubelet;
  return condaPrograms(`k8s-${version}`, [`kubernetes-node=${version}`], ["kubelet"], { usePath: false }).kubelet;
}
