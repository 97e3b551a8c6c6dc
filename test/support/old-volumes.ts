// A volume, its PV and its bound claim, as each retired provisioner left them.
import { unique } from "./rig.ts";

const ORIGINS = {
  glusterblock({ sim, namespace }) {
    const volume = sim.plant({ auth: true });
    const Blockstring = `url:${sim.url},user:admin,secret:credentials,secretnamespace:${namespace}`;
    return {
      volume,
      by: "gluster.org/glusterblock",
      annotations: { "gluster.org/volume-id": volume.id, glusterBlockShare: volume.name, Blockstring },
      spec: { iscsi: { targetPortal: sim.hosts[0], iqn: volume.iqn, lun: 0, fsType: "xfs" } },
    };
  },
  glusterfs({ sim }) {
    const volume = sim.plant({ kind: "file", gid: 2007 });
    return {
      volume,
      by: "kubernetes.io/glusterfs",
      annotations: { "gluster.kubernetes.io/heketi-volume-id": volume.id, "pv.beta.kubernetes.io/gid": "2007" },
      spec: {
        accessModes: ["ReadWriteMany"],
        mountOptions: ["auto_unmount"],
        glusterfs: { endpoints: "glusterfs-dynamic", path: volume.name },
      },
    };
  },
  "ovirt-flex"({ sim }, name) {
    const volume = sim.plant({ name });
    return {
      volume,
      by: "ovirt-volume-provisioner",
      labels: { "failure-domain.beta.kubernetes.io/zone": "" },
      annotations: { "ovirt.external-storage.incubator.kubernetes.io/VolumeID": volume.id },
      spec: { flexVolume: { driver: "ovirt/ovirt-flexvolume-driver", fsType: "xfs" } },
    };
  },
  "ovirt-csi"({ sim }, name) {
    const volume = sim.plant({ name });
    return {
      volume,
      by: "csi.ovirt.org",
      finalizers: ["external-provisioner.volume.kubernetes.io/finalizer", "external-attacher/csi-ovirt-org"],
      spec: { csi: { driver: "csi.ovirt.org", volumeHandle: volume.id, fsType: "xfs" } },
    };
  },
};

/** The back end that a rig needs for each origin. */
export const OLD_BACK_ENDS = {
  glusterblock: "heketi-block",
  glusterfs: "heketi-file",
  "ovirt-flex": "ovirt",
  "ovirt-csi": "ovirt",
};

export async function oldVolume(rig, origin, changes = {}) {
  const name = unique("pvc");
  const old = ORIGINS[origin](rig, name);
  const {
    by = old.by,
    policy = "Delete",
    className = rig.className,
    annotations,
    finalizers = old.finalizers,
    spec,
  } = changes;
  const { accessModes = ["ReadWriteOnce"] } = old.spec;
  const claimName = unique("claim");
  const pv = await rig.api.create({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: {
      name,
      finalizers,
      labels: { team: "blue", ...old.labels },
      annotations: { "pv.kubernetes.io/provisioned-by": by, ...old.annotations, ...annotations },
    },
    spec: {
      capacity: { storage: "1Gi" },
      accessModes,
      persistentVolumeReclaimPolicy: policy,
      storageClassName: className,
      claimRef: { namespace: rig.tenant, name: claimName },
      ...old.spec,
      ...spec,
    },
  });
  await rig.when(pv, ({ status }) => status.phase === "Available");
  const claim = await rig.claim({ name: claimName, accessModes, storageClassName: className, volumeName: name });
  await rig.bound(claim);
  return { volume: old.volume, claim, name, pv: await rig.reread(pv) };
}
