// The pre-flight, holding off and the hand-back under the replaced drivers' own names, on the simulators.
import { describe } from "vitest";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { attached } from "../support/pods-on-vms.ts";
import { runStowage } from "../support/process.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";
import { takeSnapshot } from "../support/snapshots.ts";
import { podUsing, report } from "../support/tools.ts";
import { addClass, addOldVolume, CSI_DRIVER, IN_TREE_PLUGIN } from "../support/vsphere/replaced.ts";
import { credentialsOf } from "../support/vsphere/simulator.ts";
import { until } from "../support/wait.ts";

const cluster = useOwnControlPlane(startSnapshotController);
const WEBHOOK = "validation.csi.vsphere.vmware.com";
const OVIRT = "csi.ovirt.org";

const ownKeys = ({ metadata: { annotations = {}, finalizers = [] } }) =>
  [...Object.keys(annotations), ...finalizers].filter((key) => key.startsWith("stowage"));

/** It matches only what `namespace` holds, and no server answers at its address. */
function addWebhook({ api }, namespace) {
  const rule = { apiGroups: [""], apiVersions: ["v1"], operations: ["UPDATE"], resources: ["persistentvolumeclaims"] };
  const webhook = {
    name: WEBHOOK,
    clientConfig: { service: { namespace: "vmware-system-csi", name: "vsphere-webhook-svc" } },
    namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": namespace } },
    rules: [rule],
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
  };
  return api.create({ kind: "ValidatingWebhookConfiguration", metadata: { name: WEBHOOK }, webhooks: [webhook] });
}

// The first looks at the whole cluster, so nothing else may be in it yet.
describe("from VMware's driver", () => {
  scenario(
    "the pre-flight names all that would stop working, and its steps lead to a takeover",
    async ({ stage, expect }) => {
      const options = {
        backend: "vsphere",
        name: CSI_DRIVER,
        namespace: "stowage",
        secret: false,
        storageClass: false,
      };
      const rig = await stage({ ...options, start: false });
      const { api, sim } = rig;
      const fast = sim.datastore("fast");
      const data = credentialsOf(
        sim,
        `migration-datastore-url = "${fast.url}"\n[Snapshot]\nglobal-max-snapshots-per-block-volume = 5`,
      );
      await rig.putSecret({ name: "vsphere-config-secret", namespace: "kube-system", type: "Opaque", data });
      // This class can make no volumes, and is the only one that leads to the Secret.
      const className = await addClass(rig, CSI_DRIVER, { hostFailuresToTolerate: "1" });
      const [sound, btrfs] = [await sim.plant({ name: "sound" }), await sim.plant({ name: "btrfs" })];
      const add = (volumeHandle, fsType) =>
        addOldVolume(rig, CSI_DRIVER, className, { csi: { driver: CSI_DRIVER, volumeHandle, fsType } });
      const volumes = {
        sound: await add(sound.id),
        btrfs: await add(btrfs.id, "btrfs"),
        share: await add("file:53bf6fb7-fe9f-4bf8-9fd8-7a589bf77760"),
        lost: await add("00000000-0000-4000-8000-000000000000"),
      };
      const pod = await podUsing(rig, volumes.sound.claim);
      const inline = { ...pod.spec, volumes: [{ name: "old", vsphereVolume: { volumePath: "[shared] old.vmdk" } }] };
      inline.containers = [{ name: "app", image: "app" }];
      await api.create({ kind: "Pod", metadata: { namespace: rig.tenant, name: "inline" }, spec: inline });
      await addWebhook(rig, "nowhere");

      const preflight = async () => {
        const { code, stdout } = await runStowage(["migrate", "--json"], { KUBECONFIG: cluster().kubeconfig });
        const { entries, provisioner, namespace } = JSON.parse(stdout);
        expect([code, provisioner, namespace, stdout.includes(sim.password)]).toEqual([
          1,
          CSI_DRIVER,
          "stowage",
          false,
        ]);
        const of = ({ pv }) => entries.find(({ facts }) => facts?.pv === pv.metadata.name);
        const statuses = Object.fromEntries(Object.entries(volumes).map(([name, volume]) => [name, of(volume).status]));
        return { entries, statuses, of, commands: entries.flatMap(({ facts }) => facts?.command ?? []) };
      };
      const first = await preflight();
      expect(first.statuses).toEqual({ sound: "unchecked", btrfs: "problem", share: "problem", lost: "unchecked" });
      expect(first.of(volumes.share)).toMatchObject({
        code: "will-not-work",
        fix: expect.stringContaining("vSAN file share"),
      });
      expect(first.entries).toEqual(
        expect.arrayContaining([
          expect.objectContaining({ code: "class-replace", subject: className, status: "problem" }),
          expect.objectContaining({ code: "inline-volume", subject: `${rig.tenant}/inline`, status: "problem" }),
          expect.objectContaining({ code: "setting", subject: "[Snapshot]" }),
        ]),
      );
      const [copy, , unhook, install] = first.commands;
      expect(install).toMatch(/^helm install stowage .* provisionerName=csi.vsphere.vmware.com$/);
      for (const command of [copy, unhook]) expect((await rig.shell(command)).code, command).toBe(0);
      expect((await preflight()).statuses).toEqual({
        sound: "ok",
        btrfs: "problem",
        share: "problem",
        lost: "problem",
      });

      // While a sidecar holds its Lease, Stowage does nothing. A tenant's look-alike stops nothing.
      const lease = (namespace) => {
        const spec = {
          holderIdentity: "csi-attacher",
          leaseDurationSeconds: 3600,
          renewTime: new Date().toISOString().replace("Z", "000Z"),
        };
        return api.create({
          kind: "Lease",
          metadata: { namespace, name: "external-attacher-leader-csi-vsphere-vmware-com" },
          spec,
        });
      };
      const [theirs] = await Promise.all([lease("kube-system"), lease(rig.tenant)]);
      await rig.start();
      await rig.event(await rig.lease(), "HoldingOff", /its sidecar csi-attacher holds Lease kube-system/);
      const doctor = await report(rig, ["doctor"]);
      expect(doctor.withCode("leader")).toMatchObject([{ status: "problem" }]);
      expect(doctor.withCode("will-not-work")).toHaveLength(2);
      expect(ownKeys(await rig.reread(volumes.sound.pv))).toEqual([]);
      await rig.delete(theirs);
      const { node, vm } = await addMachine(rig);
      const attachment = await attached(rig, await requestAttachment(rig, volumes.sound.pv, node));
      expect(sound.holders).toEqual([vm.id]);
      await rig.delete(attachment);
      await rig.gone(attachment);

      const inTree = await addClass(rig, IN_TREE_PLUGIN, { diskformat: "thin" });
      const { pv } = await rig.provision({ storageClassName: inTree });
      expect(sim.volumes().find(({ id }) => id === volumeIdOf(pv)).datastore.name).toBe("fast");

      // A webhook that has outlived its server blocks every claim.
      await addWebhook(rig, rig.tenant);
      await until("the webhook to apply", async () => (await report(rig, ["doctor"])).withCode("webhook").length > 0);
      const blocked = await rig.claim({ storageClassName: inTree });
      const [{ status, fix }] = (await report(rig, ["explain", `${rig.tenant}/${blocked.metadata.name}`])).withCode(
        "webhook",
      );
      expect(status).toBe("problem");
      await rig.shell(fix.slice(fix.indexOf("kubectl")));
      await rig.bound(blocked);

      for (const { claim, pv: odd } of [volumes.share, volumes.lost]) {
        await rig.patch(odd, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
        for (const object of [claim, odd]) await rig.delete(object);
        await rig.gone(odd);
      }
    },
  );
});

describe("hand-back", () => {
  scenario(
    "under the driver's name, a live cluster passes on and can be taken over again",
    async ({ stage, expect }) => {
      const rig = await stage({ backend: "ovirt", name: OVIRT });
      const [used, idle, { node, vm }] = await Promise.all([rig.provision(), rig.provision(), addMachine(rig)]);
      const attachment = await attached(rig, await requestAttachment(rig, used.pv, node));
      const { content } = await takeSnapshot(rig, idle.claim);
      // Stowage does not delete the volume of a PV whose twin still has it.
      const shared = await rig.provision();
      const { csi, capacity, accessModes } = shared.pv.spec;
      const twin = await rig.api.create({
        kind: "PersistentVolume",
        metadata: { name: unique("twin") },
        spec: { csi, capacity, accessModes },
      });
      await rig.delete(shared.claim);
      await rig.event(shared.pv, "VolumeFailedDelete", /refers to the same volume/);
      rig.expected.retained.push(volumeIdOf(shared.pv));

      const before = await rig.reread(idle.pv);
      const plan = await report(rig, ["hand-back"]);
      expect(plan.entries[0]).toMatchObject({
        code: "unserved",
        subject: `VolumeSnapshotContent ${content.metadata.name}`,
      });
      expect(plan.withCode("refused")).toMatchObject([
        { subject: expect.any(String) },
        { subject: expect.any(String) },
      ]);
      expect((await report(rig, ["hand-back", "--apply"])).entries[0]).toMatchObject({
        code: "leader",
        status: "problem",
      });
      expect(await rig.reread(idle.pv)).toEqual(before);

      await rig.stowage.stop();
      const applied = await report(rig, ["hand-back", "--apply"]);
      expect(applied.about(used.pv.metadata.name)).toMatchObject({
        code: "refused",
        detail: expect.stringContaining("ovirt-data-center"),
      });
      const [pv, replaced, handed] = await Promise.all([used.pv, idle.pv, attachment].map(rig.reread));
      expect([pv, replaced, handed].flatMap(ownKeys)).toEqual([]);
      expect(handed.metadata).toMatchObject({
        finalizers: ["external-attacher/csi-ovirt-org"],
        annotations: { "csi.alpha.kubernetes.io/node-id": vm.id },
      });
      expect(pv.metadata.finalizers).toContain("external-attacher/csi-ovirt-org");
      expect(replaced.spec).toMatchObject({ persistentVolumeReclaimPolicy: "Delete", csi: before.spec.csi });
      expect([replaced.spec.nodeAffinity, (await rig.reread(idle.claim)).status.phase]).toEqual([undefined, "Bound"]);
      expect((await rig.reread(shared.pv)).spec.persistentVolumeReclaimPolicy).toBe("Retain");
      expect((await report(rig, ["hand-back", "--apply"])).withCode("changed")).toEqual([]);

      await rig.start();
      for (const object of [attachment, used.claim]) await rig.delete(object);
      await rig.gone(used.pv);
      expect(rig.sim.volumes().map(({ id }) => id)).not.toContain(volumeIdOf(used.pv));
      await rig.delete(twin);
      await rig.gone(twin);
    },
  );

  scenario(
    "under another name, PVs and snapshots get the driver's, once no disk is attached",
    async ({ stage, expect }) => {
      const rig = await stage({ backend: "vsphere" });
      const [{ claim, pv }, { node }] = await Promise.all([rig.provision(), addMachine(rig)]);
      const { content, snapshot } = await takeSnapshot(rig, claim);
      const attachment = await attached(rig, await requestAttachment(rig, pv, node));
      await rig.stowage.stop();
      for (const flags of [[], ["--uninstall"]]) {
        const refused = await report(rig, ["hand-back", "--apply", ...flags]);
        expect([refused.withCode("unfinished").length, refused.withCode("changed")]).toEqual([1, []]);
      }
      await rig.start();
      await rig.delete(attachment);
      await rig.gone(attachment);
      await rig.stowage.stop();

      const { problems } = await report(rig, ["hand-back", "--apply"]);
      expect(problems).toMatchObject([
        { subject: `StorageClass ${rig.className}`, fix: expect.stringContaining(CSI_DRIVER) },
      ]);
      const replaced = await rig.reread(pv);
      expect(replaced.spec).toMatchObject({
        persistentVolumeReclaimPolicy: "Delete",
        csi: { ...pv.spec.csi, driver: CSI_DRIVER },
      });
      expect(replaced.metadata.annotations).toEqual({ "pv.kubernetes.io/provisioned-by": CSI_DRIVER });
      expect((await rig.reread(content)).spec.driver).toBe(CSI_DRIVER);

      // The way there again: `migrate` replaces the PV, and names the snapshot that has to follow it.
      await rig.start();
      const [{ fix }] = (await report(rig, ["migrate", "--apply", pv.metadata.name])).withCode("snapshot-replace");
      await rig.shell(fix.slice(fix.indexOf("kubectl")));
      await rig.when(content, (latest) => ownKeys(latest).length > 0);
      await rig.delete(snapshot);
      await rig.gone(content);
      expect(rig.sim.snapshots()).toEqual([]);
    },
  );

  scenario("with no successor, the finalizers go and the records stay", async ({ stage, expect }) => {
    const rig = await stage();
    const { pv } = await rig.provision();
    await rig.stowage.stop();
    expect((await report(rig, ["hand-back", "--uninstall", "--apply"])).problems).toEqual([]);
    const { metadata } = await rig.reread(pv);
    expect([metadata.finalizers, volumeIdOf({ metadata })]).toEqual([["kubernetes.io/pv-protection"], volumeIdOf(pv)]);
    await rig.start();
  });
});
