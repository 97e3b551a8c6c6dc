// What VMware's CSI driver and the in-tree plugin leave in a cluster.
import { deploy, unique } from "../rig.ts";

export const CSI_DRIVER = "csi.vsphere.vmware.com";
export const IN_TREE_PLUGIN = "kubernetes.io/vsphere-volume";

/** Stowage under the CSI driver's name, with its Secret and no class. The control plane can have only one. */
export function deployInItsPlace(cluster, options) {
  const secret = { name: "vsphere-config-secret" };
  return deploy(cluster, { backend: "vsphere", name: CSI_DRIVER, secret, storageClass: false, ...options });
}

export async function addClass({ api }, provisioner, parameters, fields) {
  const metadata = { name: unique("class") };
  await api.create({
    apiVersion: "storage.k8s.io/v1",
    kind: "StorageClass",
    metadata,
    provisioner,
    parameters,
    ...fields,
  });
  return metadata.name;
}

/** A bound PV with policy Delete, as that provisioner made it. `source` is its `csi` or `vsphereVolume`. */
export async function addOldVolume(rig, provisioner, storageClassName, source, finalizers = []) {
  const name = unique("pvc");
  const claim = await rig.claim({ storageClassName, volumeName: name });
  const pv = await rig.api.create({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name, annotations: { "pv.kubernetes.io/provisioned-by": provisioner }, finalizers },
    spec: {
      ...source,
      storageClassName,
      accessModes: ["ReadWriteOnce"],
      capacity: { storage: "1Gi" },
      persistentVolumeReclaimPolicy: "Delete",
      claimRef: { namespace: rig.tenant, name: claim.metadata.name, uid: claim.metadata.uid },
    },
  });
  await rig.bound(claim);
  return { claim, pv };
}
