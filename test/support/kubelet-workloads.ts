// What the shipped DaemonSet needs beyond a test control plane and a kubelet: its controllers, an image, and the API.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream";
import { ROOT } from "./build.ts";
import { writeKubeconfig } from "./control-plane.ts";

const WORKLOAD_CONTROLLERS = ["daemonset", "deployment", "replicaset", "disruption"];

/** Starts the scheduler and the workload controllers. Returns the function that stops them. */
export function startWorkloadControllers({ programs, kubeconfig, folder }, names = WORKLOAD_CONTROLLERS) {
  const flags = [`--kubeconfig=${kubeconfig}`, "--leader-elect=false", "--secure-port=0"];
  const manager = programs["kube-controller-manager"];
  const controllers = `--controllers=${[...names, "root-ca-cert-publisher"]}`;
  const children = [
    spawn(manager, [...flags, controllers, `--root-ca-file=${folder}/tls.crt`], { stdio: "ignore" }),
    spawn(join(dirname(manager), "kube-scheduler"), flags, { stdio: "ignore" }),
  ];
  const stop = () => children.forEach((child) => child.kill("SIGKILL"));
  process.once("exit", stop);
  return stop;
}

const RELAY = `const { connect, createServer } = require("node:net");
createServer((client) => require("node:stream").pipeline(client, connect(process.argv[1]), client, () => {}))
  .listen(process.argv[3], process.argv[2]);`;

/** Offers a server that the test has started at an address inside the sandbox. */
export async function relayInto(box, url, address, innerPort) {
  const socket = join(box.folder, `relay-${innerPort}.sock`);
  const { hostname, port } = new URL(url);
  const relay = createServer((client) => pipeline(client, connect(port, hostname), client, () => {}));
  await once(relay.listen(socket).unref(), "listening");
  box.start("relay", [process.execPath, "-e", RELAY, socket, address, String(innerPort)]);
}

/** The control plane's `serviceNetwork` for `connectSandbox`. These addresses exist only inside the sandbox. */
export const SERVICE_NETWORK = "10.96.0";

/** Lets every pod reach the API server where Kubernetes says that it is. `offer` adds a server, and gives its URL. */
export async function connectSandbox(box, { access }, nodeAddress = "10.243.0.1") {
  const service = `${SERVICE_NETWORK}.1`;
  for (const address of [service, nodeAddress]) await box.run("ip", "address", "add", `${address}/32`, "dev", "lo");
  await relayInto(box, access.server, service, 443);
  return {
    nodeAddress,
    kubeconfig: writeKubeconfig(join(box.folder, "kubeconfig"), { ...access, server: `https://${service}` }),
    async offer(url) {
      const { port } = new URL(url);
      await relayInto(box, url, nodeAddress, port);
      return `http://${nodeAddress}:${port}`;
    },
  };
}

/** Offers the API server on the sandbox's own loopback. `env` points a container at it. */
export async function relayApiServer(box, { access }) {
  await relayInto(box, access.server, "127.0.0.1", 443);
  const variables = { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: "443" };
  return { env: Object.entries(variables).map(([name, value]) => ({ name, value })) };
}

// $0 is Node, and the rest are further programs. The files are those of this machine's Debian packages, which are the ones that the Dockerfile installs.
const BASE_LAYER = `
mkdir -p /run/plugin/base; cd /run/plugin/base
mkdir -p usr/bin usr/sbin usr/lib usr/lib64 etc var run tmp
for folder in bin sbin lib lib64; do ln -s usr/$folder $folder; done; ln -s /run var/run
for tool in sh env echo test cat stat sync chown ls wc cut uname basename sed grep awk mount umount "$@"; do
  cp -L $(which $tool) usr/bin/
done
cp -L $(which glusterfs) $(which mount.glusterfs) usr/sbin/
cp -L --parents "$0" .; [ -e usr/bin/node ] || ln -s "$0" usr/bin/node
cp -a --parents /usr/lib/*/glusterfs .
find usr "$0" -type f | xargs ldd 2>/dev/null | grep -o '\\s/[^ ]*' | sort -u | xargs cp -L --parents -t .
chmod -R a+rX .; tar -cf ../base.tar .; cd ..; rm -r base`;

// $0 is the tag, $1 a built checkout, and the rest are further programs.
const IMAGE = `
cd /run/plugin; rm -rf top; mkdir -p top/opt top/usr/bin
cp -r "$1/dist" "$1/package.json" top/opt/; shift
for tool; do cp $(which $tool) top/usr/bin/; done
tar -cf top.tar -C top .
digest() { printf '"sha256:%s"' $(sha256sum $1 | cut -c-64); }
echo '{"architecture":"'$(dpkg --print-architecture)'","os":"linux",
  "config":{"User":"65532:65532","Entrypoint":["node","/opt/dist/stowage.js"],"Env":["PATH=/usr/sbin:/usr/bin"]},
  "rootfs":{"type":"layers","diff_ids":['$(digest base.tar),$(digest top.tar)']}}' > config.json
echo '[{"Config":"config.json","RepoTags":["localhost/stowage:'$0'"],"Layers":["base.tar","top.tar"]}]' > manifest.json
tar -c manifest.json config.json base.tar top.tar | ctr -n k8s.io images import -`;

/** Resolves with a function that gives containerd an image localhost/stowage:TAG, which can mount Gluster volumes. */
export async function pluginImages(box, programs = []) {
  await box.shell(BASE_LAYER, process.execPath, ...programs);
  return (tag, { checkout = ROOT, tools = ["nsenter"] } = {}) => box.shell(IMAGE, tag, checkout, ...tools);
}
