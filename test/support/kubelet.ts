// Real kubelet and containerd in a sandbox, joined to a test control plane. A pod's own network leads nowhere.
import { randomUUID } from "node:crypto";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./build.ts";
import { debianPackages } from "./components.ts";
import { kubeletProgram } from "./kubernetes-programs.ts";
import { freePort } from "./ports.ts";
import { until } from "./wait.ts";

export const IMAGE = "localhost/busybox:test";
const RUNTIME_SOCKET = "/run/containerd/containerd.sock";

// Kubelet insists on these kernel settings, so it is shown files that hold them.
const DISGUISE = `
show() { echo "$2" > "/run/\${1##*/}"; mount --bind "/run/\${1##*/}" "/proc/sys/$1"; }
show vm/overcommit_memory 1; show vm/panic_on_oom 0; show kernel/panic 10; show kernel/panic_on_oops 1
show kernel/keys/root_maxkeys 1000000; show kernel/keys/root_maxbytes 25000000`;

const BUILD_IMAGE = `
mkdir -p /run/image/bin /run/image/tmp; cd /run
cp /bin/busybox image/bin/
for applet in sh sleep cat df id stat; do ln -s busybox image/bin/$applet; done
build() { buildah --root /run/buildah --runroot /run/buildah-run --storage-driver vfs "$@"; }
container=$(build from scratch)
build copy -q $container image /
build config --env PATH=/bin --cmd "sleep 86400" $container
build commit -q $container docker-archive:image.tar:$0
ctr -n k8s.io images import image.tar`;

const trusting = ({ host, caFile }) => `
  registry.mirrors."${host}".endpoint = ["https://${host}"]
  registry.configs."${host}".tls.ca_file = "${caFile}"`;

const containerdConfig = (folder, registry) => `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "${IMAGE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "${folder}/cni" }
  containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"${registry ? trusting(registry) : ""}`;

/**
 * `cluster` is a control plane's `info`. It ends with the sandbox. `network`, from `connectSandbox`, puts kubelet in
 * the sandbox's network, where it can probe pods. `settings` replace those of kubelet's configuration, and
 * `registry` is one to pull images from.
 */
export async function startKubelet(
  box,
  cluster,
  api,
  { name = "worker", network, settings, registry, subnet = "10.244.0.0/24" } = {},
) {
  debianPackages(["containerd", "runc", "containernetworking-plugins", "busybox-static", "buildah"]);
  const { version } = cluster;
  const kubelet = kubeletProgram(version);
  const write = (file, content) => {
    writeFileSync(join(box.folder, file), typeof content === "string" ? content : JSON.stringify(content));
    return join(box.folder, file);
  };

  await box.shell(DISGUISE);
  box.controlGroups.push("k8s.io");
  box.mkdir("cni");
  const ipam = {
    type: "host-local",
    subnet,
    dataDir: box.mkdir("addresses"),
    routes: [{ dst: "0.0.0.0/0" }],
  };
  write("cni/pods.conf", { cniVersion: "0.3.1", name: "pods", type: "ptp", ipam });
  const runtimeConfig = write("containerd.toml", containerdConfig(box.folder, registry));
  // So the "host network" of its pods is the sandbox's, where Gluster is.
  box.start("containerd", ["containerd", "--config", runtimeConfig]);
  await until("containerd", () => existsSync(box.path(RUNTIME_SOCKET)));
  await box.shell(BUILD_IMAGE, IMAGE);

  const config = write("kubelet.json", {
    kind: "KubeletConfiguration",
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    containerRuntimeEndpoint: `unix://${RUNTIME_SOCKET}`,
    address: "127.0.0.1",
    port: await freePort(),
    healthzPort: 0,
    readOnlyPort: 0,
    volumePluginDir: box.mkdir("flex"),
    resolvConf: "",
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    failSwapOn: false,
    failCgroupV1: false,
    makeIPTablesUtilChains: false,
    oomScoreAdj: 0,
    evictionHard: { "memory.available": "1Mi" },
    imageGCHighThresholdPercent: 100,
    // Volumes are mounted only once the Node's status lists them, and grown only when their pod is next looked at.
    nodeStatusUpdateFrequency: "1s",
    syncFrequency: "1s",
    // It is on by default from 1.35.
    ...(/^1\.3[34]\./.test(version) && { featureGates: { MutableCSINodeAllocatableCount: true } }),
    ...settings,
  });
  const flags = [
    `--config=${config}`,
    `--kubeconfig=${(network ?? cluster).kubeconfig}`,
    `--hostname-override=${name}`,
  ];
  if (network) flags.push(`--node-ip=${network.nodeAddress}`);
  // Kubelets with dockershim take these only as flags.
  if (/^1\.(1\d|2[0-3])\./.test(version)) {
    flags.push("--container-runtime=remote", `--container-runtime-endpoint=unix://${RUNTIME_SOCKET}`);
    flags.push(`--volume-plugin-dir=${box.mkdir("flex")}`);
  }
  const start = () => box.start("kubelet", [kubelet, ...flags], { hostNetwork: !network });
  let daemon = start();
  const isReady = (node) => node?.status.conditions.some(({ type, status }) => type === "Ready" && status === "True");
  await until("the Node", async () => isReady(await api.get("Node", name))).catch((error) => {
    throw new Error(`${error.message}\n${daemon.log().slice(-3000)}`);
  });

  const containerOf = async (key) => {
    const [status] = (await api.get("Pod", key)).status.containerStatuses ?? [];
    return status?.state.running && status.containerID.replace("containerd://", "");
  };
  const ctr = (...args) => box.run("ctr", "-n", "k8s.io", ...args);

  const standInFor = (image) => ctr("images", "tag", "--force", IMAGE, `docker.io/library/${image}`);

  async function runPod(key, { container, ...spec }) {
    const [namespace, podName] = key.split("/");
    await api.create({
      apiVersion: "v1",
      kind: "Pod",
      metadata: { namespace, name: podName },
      spec: {
        nodeName: name,
        hostNetwork: true,
        automountServiceAccountToken: false,
        enableServiceLinks: false,
        terminationGracePeriodSeconds: 1,
        containers: [{ name: "main", image: IMAGE, imagePullPolicy: "Never", ...container }],
        ...spec,
      },
    });
    return started(key);
  }

  /** Does the scheduler's part for a pod that exists, and lets busybox stand for its image. */
  async function adoptPod(key) {
    const { metadata, spec } = await api.get("Pod", key);
    await standInFor(spec.containers[0].image);
    const binding = { metadata: { name: metadata.name }, target: { kind: "Node", name } };
    await api.request("POST", `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}/binding`, binding);
    return started(key);
  }

  async function started(key) {
    const [namespace] = key.split("/");
    const id = await until(`pod ${key}`, () => containerOf(key), { interval: 250, timeout: 200_000 }).catch(
      async (error) => {
        const events = await api.list("Event", namespace);
        throw new Error([error.message, ...events.map((event) => `${event.reason}: ${event.message}`)].join("\n"));
      },
    );
    return {
      key,
      /** Runs a script as the container's own user, and resolves with its output. */
      async shell(script) {
        // The last line tells a script that printed nothing from one whose output `ctr` lost.
        for (;;) {
          const output = await ctr(
            "tasks",
            "exec",
            "--exec-id",
            randomUUID(),
            id,
            "/bin/sh",
            "-ec",
            `${script}\necho END`,
          );
          if (output.endsWith("END")) return output.slice(0, -3).trim();
        }
      },
      async delete() {
        await api.delete("Pod", key);
        await until(`pod ${key} to go`, async () => !(await api.get("Pod", key)), { interval: 100 });
      },
    };
  }

  return {
    runPod,
    adoptPod,
    started,
    standInFor,
    ctr,
    async restart() {
      await daemon.stop("SIGKILL");
      daemon = start();
    },
    /** Runs `stowage node` as its DaemonSet does, in a privileged container, and waits for it to register. */
    async runPlugin(key, driverName, env) {
      // A container mounts a /sys of its own, which lacks the sandbox's system UUID.
      const pod = await runPod(key, pluginPod({ NODE_ID: box.systemUuid, ...env }));
      const drivers = async () => (await api.get("CSINode", name)).spec.drivers ?? [];
      await until("the plugin", async () => (await drivers()).some((one) => one.name === driverName));
      return pod;
    },
  };
}

/** The image is only busybox, so the plugin borrows this machine's programs. */
function pluginPod(env) {
  const mounts = [
    { mountPath: "/var/lib/kubelet", mountPropagation: "Bidirectional" },
    { mountPath: "/dev" },
    { mountPath: "/var/log/glusterfs", type: "DirectoryOrCreate" },
    { mountPath: "/var/log/pods", readOnly: true },
    ...(env.DEVICE_FOLDER ? [{ mountPath: env.DEVICE_FOLDER }] : []),
    ...["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/mke2fs.conf"]
      .filter((path) => existsSync(path))
      .map((mountPath) => ({ mountPath, readOnly: true })),
    // Some builds of Node find their libraries beside it.
    ...(process.execPath.startsWith("/usr/") ? [] : [{ mountPath: join(process.execPath, "../.."), readOnly: true }]),
    { mountPath: "/stowage", path: ROOT, readOnly: true },
  ];
  return {
    hostPID: true,
    volumes: mounts.map(({ mountPath, path = mountPath, type }, i) => ({ name: `v${i}`, hostPath: { path, type } })),
    container: {
      command: [process.execPath, "/stowage/dist/stowage.js", "node"],
      env: Object.entries({ PATH: "/usr/sbin:/usr/bin", ...env }).map(([name, value]) => ({ name, value })),
      securityContext: { privileged: true },
      volumeMounts: mounts.map(({ path: _path, type: _type, ...mount }, i) => ({ name: `v${i}`, ...mount })),
    },
  };
}
