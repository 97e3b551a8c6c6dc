// The driver that Stowage replaces on OpenStack: the real cinder-csi controller, csi-provisioner and csi-snapshotter.
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CACHE } from "../components.ts";
import { callCsi, mountAccess } from "../csi.ts";
import { buildGo, UNOPTIMISED } from "../go-programs.ts";
import { startController } from "../process.ts";
import { SNAPSHOTTER } from "../snapshot-controller.ts";
import { sleep, until } from "../wait.ts";

export const DRIVER = "cinder.csi.openstack.org";
export const ATTACHER_FINALIZER = "external-attacher/cinder-csi-openstack-org";
const PLUGIN = { module: "k8s.io/cloud-provider-openstack", version: "v1.34.1" };
const PROVISIONER = { module: "github.com/kubernetes-csi/external-provisioner/v6", version: "v6.4.1" };
const NODE_ID = "csi.alpha.kubernetes.io/node-id";

function build({ module, version }, command, kubernetes?) {
  const folder = join(CACHE, `${command}-${version}-unoptimised`);
  const commands = `"$go" build ${UNOPTIMISED} -ldflags='-s -w' -o bin/ ${module}/cmd/${command}`;
  buildGo(folder, { commands, kubernetes, modules: [`${module}@${version}`] });
  return join(folder, "bin", command);
}

export const installCinderCsi = () => ({
  plugin: build(PLUGIN, "cinder-csi-plugin", "1.34.3"),
  sidecars: [build(PROVISIONER, "csi-provisioner"), build(SNAPSHOTTER, "csi-snapshotter")],
});

/** `cluster` is a control plane's `info`, and `conf` the text of cloud.conf. */
export async function startCinderCsi(cluster, api, conf, clusterName) {
  const { plugin, sidecars } = installCinderCsi();
  const folder = mkdtempSync(join(cluster.folder, "cinder-csi-"));
  const [socket, file] = [join(folder, "csi.sock"), join(folder, "cloud.conf")];
  // With this, it calls no metadata service.
  writeFileSync(file, `${conf}[Metadata]\nsearch-order = configDrive\n`);
  const start = (...command) => startController({ KUBECONFIG: cluster.kubeconfig }, { command });
  const flags = ["--provide-node-service=false", "--with-topology=false", `--cluster=${clusterName}`];
  const processes = [start(plugin, `--endpoint=unix://${socket}`, `--cloud-config=${file}`, ...flags)];
  const call = (method, request) => callCsi(socket, method, request);
  await until("cinder-csi", () => call("Probe"));
  const shared = [
    "--timeout=3m",
    "--extra-create-metadata",
    "--leader-election",
    "--leader-election-namespace=kube-system",
  ];
  shared.push(`--csi-address=${socket}`, `--kubeconfig=${cluster.kubeconfig}`, "--retry-interval-max=3s");
  processes.push(...sidecars.map((sidecar) => start(sidecar, ...shared)));

  const stopping = new AbortController();
  const attaching = attachUntil(stopping.signal, api, call);
  return {
    call,
    log: () => processes.flatMap(({ lines }) => lines.slice(-15)).join("\n"),
    async stop() {
      stopping.abort();
      await Promise.all([attaching, ...processes.map((one) => one.kill())]);
    },
  };
}

/** Does csi-attacher's work by its rules, since the Go registry does not have that program. */
async function attachUntil(signal, api, call) {
  const has = ({ metadata }) => metadata.finalizers?.includes(ATTACHER_FINALIZER);
  const setFinalizer = (kind, { metadata: { name, resourceVersion, finalizers = [] } }, isWanted, annotations?) => {
    const others = finalizers.filter((one) => one !== ATTACHER_FINALIZER);
    const metadata = { resourceVersion, annotations, finalizers: isWanted ? [...others, ATTACHER_FINALIZER] : others };
    return api.patch(kind, name, { metadata });
  };

  async function reconcile(attachment) {
    const { metadata, spec, status } = attachment;
    if (metadata.deletionTimestamp ? !has(attachment) : status.attached) return;
    const pv = await api.get("PersistentVolume", spec.source.persistentVolumeName);
    const volumeId = pv.spec.csi.volumeHandle;
    const registered = (await api.get("CSINode", spec.nodeName))?.spec.drivers?.find(({ name }) => name === DRIVER);
    const nodeId = registered?.nodeID ?? metadata.annotations[NODE_ID];
    if (metadata.deletionTimestamp) {
      await call("ControllerUnpublishVolume", { volumeId, nodeId });
      return setFinalizer("VolumeAttachment", attachment, false);
    }
    if (!has(pv)) await setFinalizer("PersistentVolume", pv, true);
    await setFinalizer("VolumeAttachment", attachment, true, { [NODE_ID]: nodeId });
    const { publishContext } = await call("ControllerPublishVolume", {
      volumeId,
      nodeId,
      volumeCapability: mountAccess(),
    });
    await api.patch(
      "VolumeAttachment",
      metadata.name,
      { status: { attached: true, attachmentMetadata: publishContext } },
      "/status",
    );
  }

  // A failure is tried again in the next round.
  for (; !signal.aborted; await sleep(1_000)) {
    const attachments = (await api.list("VolumeAttachment")).filter(({ spec }) => spec.attacher === DRIVER);
    const attached = new Set(attachments.map(({ spec }) => spec.source.persistentVolumeName));
    const freed = (await api.list("PersistentVolume")).filter(
      (pv) => has(pv) && pv.metadata.deletionTimestamp && !attached.has(pv.metadata.name),
    );
    await Promise.allSettled([
      ...attachments.map(reconcile),
      ...freed.map((pv) => setFinalizer("PersistentVolume", pv, false)),
    ]);
  }
}
