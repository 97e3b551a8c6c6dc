// Kubernetes' own CSI sidecars from the Go registry, and a stand-in for the one that the registry does not have.
import { join } from "node:path";
import { CACHE } from "./components.ts";
import { mountAccess } from "./csi.ts";
import { buildGo, UNOPTIMISED } from "./go-programs.ts";
import { SNAPSHOTTER } from "./snapshot-controller.ts";

export const SIDECARS = {
  "csi-provisioner": { module: "github.com/kubernetes-csi/external-provisioner/v6", version: "v6.4.1" },
  "csi-snapshotter": SNAPSHOTTER,
  "csi-resizer": { module: "github.com/kubernetes-csi/external-resizer/v2", version: "v2.3.1" },
};
const NODE_ID = "csi.alpha.kubernetes.io/node-id";

/** Builds one command of a module, and gives its path. A benchmark needs it optimised, as its releases are. */
export function installCommand(command, { module, version, kubernetes }, { isOptimised = false } = {}) {
  const folder = join(CACHE, `${command}-${version}${isOptimised ? "" : "-unoptimised"}`);
  const commands = `"$go" build ${isOptimised ? "" : UNOPTIMISED} -ldflags='-s -w' -o bin/ ${module}/cmd/${command}`;
  buildGo(folder, { commands, kubernetes, modules: [`${module}@${version}`] });
  return join(folder, "bin", command);
}

/** Does csi-attacher's work by its rules. `call` reaches the driver. */
export function attacherFor(driver, api, call) {
  const finalizer = `external-attacher/${driver.replaceAll(".", "-")}`;
  const has = ({ metadata }) => metadata.finalizers?.includes(finalizer);
  const setFinalizer = (kind, { metadata: { name, resourceVersion, finalizers = [] } }, isWanted, annotations?) => {
    const others = finalizers.filter((one) => one !== finalizer);
    const metadata = { resourceVersion, annotations, finalizers: isWanted ? [...others, finalizer] : others };
    return api.patch(kind, name, { metadata });
  };

  async function reconcile(attachment) {
    const { metadata, spec, status } = attachment;
    if (metadata.deletionTimestamp ? !has(attachment) : status.attached) return;
    const pv = await api.get("PersistentVolume", spec.source.persistentVolumeName);
    const volumeId = pv.spec.csi.volumeHandle;
    const registered = (await api.get("CSINode", spec.nodeName))?.spec.drivers?.find(({ name }) => name === driver);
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
    const attached = { attached: true, attachmentMetadata: publishContext };
    await api.patch("VolumeAttachment", metadata.name, { status: attached }, "/status");
  }

  /** Takes one step with every attachment, and lets go of the PVs that have none. The next round retries a failure. */
  async function runRound() {
    const attachments = (await api.list("VolumeAttachment")).filter(({ spec }) => spec.attacher === driver);
    const attached = new Set(attachments.map(({ spec }) => spec.source.persistentVolumeName));
    const freed = (await api.list("PersistentVolume")).filter(
      (pv) => has(pv) && pv.metadata.deletionTimestamp && !attached.has(pv.metadata.name),
    );
    await Promise.allSettled([
      ...attachments.map(reconcile),
      ...freed.map((pv) => setFinalizer("PersistentVolume", pv, false)),
    ]);
  }

  return { reconcile, runRound };
}
