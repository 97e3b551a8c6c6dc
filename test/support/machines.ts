import { unique } from "./rig.ts";

export const setNodeStatus = (rig, node, status) => rig.patch(node, { status }, "/status");
export const inUse = ({ spec: { csi, iscsi } }) => ({
  volumesInUse: [
    csi
      ? `kubernetes.io/csi/${csi.driver}^${csi.volumeHandle}`
      : `kubernetes.io/iscsi/${iscsi.targetPortal}:${iscsi.iqn}:${iscsi.lun}`,
  ],
});
export const readiness = (status) => ({ conditions: [{ type: "Ready", status }] });

/** A VM in the rig's back end and its Ready Node, which reports the system UUID in upper case as old kernels do. */
export async function addMachine(rig, existingVm?) {
  const vm = existingVm ?? (await rig.sim.addVm({ name: unique("vm") }));
  const annotations = {
    "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    "csi.volume.kubernetes.io/nodeid": JSON.stringify({ [rig.name.replace("/", ".")]: vm.id }),
  };
  const node = await rig.api.create({
    apiVersion: "v1",
    kind: "Node",
    metadata: { name: unique("node"), annotations },
    spec: rig.descriptor.nodeSpec?.(vm),
  });
  rig.nodes.push(node);
  await setNodeStatus(rig, node, { ...readiness("True"), nodeInfo: { systemUUID: vm.id.toUpperCase() } });
  return { vm, node };
}

/** What Kubernetes' attach controller creates when a pod needs a volume on a node. */
export function requestAttachment(rig, pv, node, metadata) {
  return rig.api.create({
    apiVersion: "storage.k8s.io/v1",
    kind: "VolumeAttachment",
    metadata: { name: unique("attachment"), ...metadata },
    spec: {
      attacher: pv.spec.csi.driver,
      nodeName: node.metadata.name,
      source: { persistentVolumeName: pv.metadata.name },
    },
  });
}
