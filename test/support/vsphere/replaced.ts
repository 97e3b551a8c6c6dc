// What VMware's CSI driver and the in-tree plugin leave in a cluster.
import { deploy, unique } from "../rig.ts";
import { until } from "../wait.ts";

export const CSI_DRIVER = "csi.vsphere.vmware.com";
export const IN_TREE_PLUGIN = "kubernetes.io/vsphere-volume";

/** Stowage under the CSI driver's name, with its Secret and no class. The control plane can have only one. */
export function deployInItsPlace(cluster, options) {
  const secret = { name: "vsphere-config-secret" };
  return deploy(cluster, { backend: "vsphere", name: CSI_DRIVER, secret, storageClass: false, ...options });
}

/** Installs the driver's CRD, and records in it the id that the driver gave to an in-tree PV's disk. */
export async function recordMigration({ api }, volumepath, volumeid) {
  const [group, plural, kind] = ["cns.vmware.com", "cnsvspherevolumemigrations", "CnsVSphereVolumeMigration"];
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = [{ name: "v1alpha1", served: true, storage: true, schema }];
  const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
  const name = `${plural}.${group}`;
  await api.request("POST", definitions, {
    metadata: { name },
    spec: { group, scope: "Cluster", names: { plural, kind }, versions },
  });
  const object = {
    apiVersion: `${group}/v1alpha1`,
    kind,
    metadata: { name: volumeid },
    spec: { volumepath, volumeid },
  };
  await until("the CRD to be served", () => api.request("POST", `/apis/${group}/v1alpha1/${plural}`, object));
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
