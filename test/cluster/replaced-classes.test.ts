// Classes of other provisioners, served as typed under those provisioners' own names.
import { bindByHand, plant } from "../support/existing-volumes.ts";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { report } from "../support/tools.ts";

scenario("glusterfile's class is served, and its PVs are migrated", async ({ stage, expect }) => {
  const name = "gluster.org/glusterfile";
  const rig = await stage({ backend: "heketi-file", name, storageClass: false });
  // The block descriptor's parameters are spelt as glusterfile's were.
  await rig.putClass({ backend: "heketi-block", parameters: { volumetype: "replicate:3" } });
  const { pv: made } = await rig.provision({ accessModes: ["ReadWriteMany"] });
  expect(made.spec.csi.volumeAttributes.backend).toBe("heketi-file");

  const old = await plant(rig, "prefixed_name");
  const { claim, pv } = await bindByHand(
    rig,
    { glusterfs: { endpoints: "glusterfile-dynamic-data", path: old.name } },
    { "pv.kubernetes.io/provisioned-by": name, "gluster.org/heketi-volume-id": old.id },
  );
  await rig.event(pv, "VolumeAdopted");
  const migration = await report(rig, ["migrate", "--apply", `pvc/${claim.metadata.name}`, "-n", rig.tenant]);
  expect(migration.entries).toMatchObject([{ code: "migrated" }]);
  expect((await rig.reread(pv)).spec.csi).toMatchObject({ driver: "gluster.org.glusterfile", volumeHandle: old.id });
});

scenario("Oracle's class with a disk profile is served, and discard outlives the class", async ({ stage, expect }) => {
  const domains = [100, 200].map((availableGib) => ({ name: `has-${availableGib}`, availableGib, profiles: ["gold"] }));
  const rig = await stage({ backend: "ovirt", simulator: { domains }, storageClass: false });
  const parameters = {
    storageDomainName: undefined,
    secretName: undefined,
    diskProfileName: "gold",
    thinProvisioning: "true",
    fsType: "ext4",
    discard: "true",
    "csi.storage.k8s.io/provisioner-secret-name": "credentials",
  };
  await rig.putClass({ parameters });
  const { pv } = await rig.provision();
  await rig.api.delete("StorageClass", rig.className);
  const { node, vm } = await addMachine(rig);
  await rig.when(await requestAttachment(rig, pv, node), ({ status }) => status.attached);
  const [disk] = rig.sim.volumes();
  expect(disk).toMatchObject({ id: volumeIdOf(pv), domainId: rig.sim.domains[1].id, profile: { name: "gold" } });
  expect(disk.attachments.get(vm.id).discards).toBe(true);
});
