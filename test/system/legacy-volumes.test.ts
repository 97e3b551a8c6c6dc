// PVs that the retired provisioners made under our name.
import { startHeketi } from "../support/heketi/simulator.ts";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { unique } from "../support/rig.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";

useOwnControlPlane();

const PROVISIONED_BY = "pv.kubernetes.io/provisioned-by";

/** Creates a PV bound to a new claim. */
async function bindOld(rig, { name = unique("pvc"), annotations, finalizers, source }) {
  const claim = await rig.claim({ volumeName: name });
  const pv = await rig.api.create({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name, finalizers, annotations: { [PROVISIONED_BY]: rig.name, ...annotations } },
    spec: {
      capacity: { storage: "1Gi" },
      accessModes: ["ReadWriteOnce"],
      persistentVolumeReclaimPolicy: "Delete",
      storageClassName: rig.className,
      claimRef: { namespace: rig.tenant, name: claim.metadata.name, uid: claim.metadata.uid },
      ...source,
    },
  });
  await rig.bound(claim);
  return { claim, pv };
}

async function oldBlockVolume(rig, { name, annotations } = {}) {
  const volume = rig.sim.plant({ name, auth: true });
  const chap = await rig.putSecret({
    name: `glusterblk-${volume.id}-secret`,
    namespace: rig.tenant,
    type: "kubernetes.io/iscsi-chap",
    data: { "node.session.auth.username": "user", "node.session.auth.password": "old" },
  });
  const iscsi = {
    targetPortal: rig.sim.hosts[0],
    iqn: volume.iqn,
    lun: 0,
    fsType: "xfs",
  };
  const bound = await bindOld(rig, {
    source: { iscsi: { ...iscsi, chapAuthSession: true, secretRef: { name: chap.metadata.name } } },
    annotations: {
      "gluster.org/volume-id": volume.id,
      "gluster.org/type": "block",
      glusterBlockShare: volume.name,
      Blockstring: `secretnamespace:${rig.namespace},url:${rig.sim.url}/,secret:credentials,user:admin`,
      AccessKey: chap.metadata.name,
      AccessKeyNs: rig.tenant,
      glusterBlkProvIdentity: rig.name,
      ...annotations,
    },
  });
  return { volume, chap, ...bound };
}

scenario(
  "glusterblock PVs, early ones too, are adopted and then deleted without their class",
  async ({ stage, expect }) => {
    const rig = await stage({ start: false });
    const olds = [
      await oldBlockVolume(rig, { name: "named" }),
      await oldBlockVolume(rig, { annotations: { "gluster.org/volume-id": undefined } }),
    ];
    await rig.start();
    for (const { pv, volume } of olds) {
      await rig.event(pv, "VolumeAdopted");
      expect((await rig.reread(pv)).metadata).toMatchObject({
        finalizers: expect.arrayContaining(["stowage.internal/volume"]),
        annotations: { "stowage.internal/volume-id": volume.id, "stowage.internal/location": rig.sim.clusterId },
      });
      rig.expected.doomed.push(volume.id);
    }
    await rig.api.delete("StorageClass", rig.className);

    await rig.delete(olds[0].claim);
    await rig.gone(olds[0].pv);
    expect(await rig.reread(olds[0].chap)).toBeDefined();

    const optionalRole = `kubectl -n ${rig.tenant} create role old --verb=delete --resource=secrets`;
    await rig.shell(
      `${optionalRole} && kubectl -n ${rig.tenant} create rolebinding old --role=old --serviceaccount=${rig.namespace}:stowage`,
    );
    await rig.delete(olds[1].claim);
    await rig.gone(olds[1].pv);
    expect(await rig.reread(olds[1].chap)).toBeUndefined();
    expect(rig.sim.volumes()).toEqual([]);
  },
);

scenario(
  "a PV that the old provisioner left Failed is deleted, and another name's is left alone",
  async ({ stage, expect }) => {
    const rig = await stage({ start: false });
    const [ours, theirs] = [
      await oldBlockVolume(rig),
      await oldBlockVolume(rig, { annotations: { [PROVISIONED_BY]: "example.org/theirs" } }),
    ];
    for (const { claim, pv } of [theirs, ours]) {
      await rig.delete(claim);
      await rig.when(pv, ({ status }) => status.phase === "Released");
    }
    await rig.patch(ours.pv, { status: { phase: "Failed" } }, "/status");
    await rig.start();
    await rig.gone(ours.pv);

    rig.expected.doomed.push(ours.volume.id);
    expect(rig.sim.volumes()).toEqual([theirs.volume]);
    expect((await rig.reread(theirs.pv)).metadata.annotations).toEqual(theirs.pv.metadata.annotations);
  },
);

scenario("an old PV's address gets no request unless a class names it", async ({ stage, expect }) => {
  const rig = await stage({ storageClass: false });
  const elsewhere = await startHeketi({ auth: false });
  const Blockstring = `url:${elsewhere.url},user:admin,secret:credentials,secretnamespace:${rig.namespace}`;
  const { claim, pv, volume } = await oldBlockVolume(rig, { annotations: { Blockstring } });
  await rig.event(claim, "VolumeNeedsAttention", /none of Stowage's StorageClasses has named/);
  await rig.delete(claim);
  await rig.event(pv, "VolumeFailedDelete");

  await rig.putClass();
  await rig.gone(pv);
  rig.expected.doomed.push(volume.id);
  expect(elsewhere.requests).toEqual([]);
  await elsewhere.stop();
});

scenario("an old PV whose volume is missing or has another name is kept, with a warning", async ({ stage, expect }) => {
  const rig = await stage({ start: false });
  const renamed = await oldBlockVolume(rig, { name: "actual", annotations: { glusterBlockShare: "recorded" } });
  const missing = await oldBlockVolume(rig);
  rig.sim.removeBehindBack(missing.volume.id);
  await Promise.all([rig.delete(renamed.claim), rig.delete(missing.claim)]);
  await rig.start();

  await rig.event(renamed.pv, "VolumeFailedDelete", /is named actual/);
  await rig.event(missing.pv, "VolumeFailedDelete", /If the volume is gone, delete the PV by hand/);
  expect(rig.sim.requests.filter(({ method }) => method === "DELETE")).toEqual([]);
  await Promise.all([rig.delete(renamed.pv), rig.delete(missing.pv)]);
});

scenario("ovirt-volume-provisioner's FlexVolume PVs are deleted", async ({ stage, expect }) => {
  const parameters = {
    storageDomainName: undefined,
    ovirtStorageDomain: "nfs",
    ovirtDiskThinProvisioning: "true",
    fsType: "ext4",
  };
  const rig = await stage({ backend: "ovirt", name: "ovirt-volume-provisioner", storageClass: { parameters } });
  const disk = rig.sim.plant({ name: unique("pvc"), domain: "nfs" });
  const { claim, pv } = await bindOld(rig, {
    name: disk.name,
    annotations: { "ovirt.external-storage.incubator.kubernetes.io/VolumeID": disk.id, Provisioner_Id: "" },
    source: { flexVolume: { driver: "ovirt/ovirt-flexvolume-driver", fsType: "ext4" } },
  });
  await rig.delete(claim);
  await rig.gone(pv);
  rig.expected.doomed.push(disk.id);
  expect(rig.sim.volumes()).toEqual([]);
});

scenario(
  "csi.ovirt.org's class, PV and live attachment keep working, old finalizers and all",
  async ({ stage, expect }) => {
    const parameters = {
      secretName: undefined,
      secretNamespace: undefined,
      thinProvisioning: "true",
      "csi.storage.k8s.io/fstype": "xfs",
    };
    const rig = await stage({
      backend: "ovirt",
      name: "csi.ovirt.org",
      secret: { name: "ovirt-credentials" },
      storageClass: { parameters },
      start: false,
    });
    const oldFinalizer = "external-attacher/csi-ovirt-org";
    const disk = rig.sim.plant({ name: unique("pvc"), domain: "nfs" });
    const { vm, node } = await addMachine(rig);
    await rig.sim.attachBehindBack(disk.id, vm.id);
    const { claim, pv } = await bindOld(rig, {
      name: disk.name,
      finalizers: [oldFinalizer, "external-provisioner.volume.kubernetes.io/finalizer"],
      source: { csi: { driver: "csi.ovirt.org", volumeHandle: disk.id } },
    });
    const attachment = await requestAttachment(rig, pv, node, { finalizers: [oldFinalizer] });
    await rig.patch(attachment, { status: { attached: true } }, "/status");
    await rig.start();

    await rig.when(attachment, ({ metadata }) => metadata.annotations?.["stowage.internal/attachment"]);
    expect(rig.sim.history.filter(({ event }) => event === "detached")).toEqual([]);
    expect((await rig.provision()).pv.spec.csi).toMatchObject({ driver: "csi.ovirt.org", fsType: "xfs" });

    await rig.delete(attachment);
    await rig.gone(attachment);
    expect(disk.holders).toEqual([]);
    await rig.delete(claim);
    await rig.gone(pv);
    rig.expected.doomed.push(disk.id);
    expect(rig.sim.volumes()).not.toContain(disk);
  },
);
