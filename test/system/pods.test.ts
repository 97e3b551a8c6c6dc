// From a claim to a pod's files: real control plane, kubelet, containerd and Gluster, with the node plugin in a pod.
import { createHash } from "node:crypto";
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { engineBehind, heketiBehind } from "../support/csi-backends.ts";
import { volumeConditions } from "../support/claim-conditions.ts";
import { startKubelet } from "../support/kubelet.ts";
import { requestAttachment } from "../support/machines.ts";
import { deploy, unique } from "../support/rig.ts";
import { startSandbox } from "../support/sandbox.ts";
import { podUsing } from "../support/tools.ts";
import { until } from "../support/wait.ts";
import { followWalkthrough, heketiReader } from "../support/walkthrough.ts";

const ROOT_USER = { runAsUser: 0, runAsNonRoot: false };

describe.skipIf(skipUnlessRoot)("pods", () => {
  let cluster, box, kubelet, disks, files;
  const cleanUps = [];

  /** One deployment, as its page of the manual sets it up. */
  async function install(storage, reader) {
    cleanUps.push(storage.stop);
    const { server: sim, nodeVariables } = storage;
    const installed = await followWalkthrough(cluster.info, { sim, kubelet, nodeVariables, ...reader });
    cleanUps.push(installed.rig.close);
    return { ...storage, ...installed };
  }

  function installOvirt(storage) {
    const { ovirt_url, ovirt_username, ovirt_password, ovirt_ca_bundle } = storage.server.credentials;
    return install(storage, {
      backend: "ovirt",
      files: { "password.txt": `${ovirt_password}\n`, "ca.pem": ovirt_ca_bundle },
      replace: { "engine.example.org": new URL(ovirt_url).host, "admin@internal": ovirt_username },
    });
  }

  const runAs = (securityContext, { metadata }, { readOnly = false, raw = false } = {}) =>
    kubelet.runPod(`${metadata.namespace}/${unique("pod")}`, {
      securityContext: { runAsNonRoot: true, runAsGroup: securityContext.runAsUser, ...securityContext },
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: metadata.name, readOnly } }],
      container: raw
        ? { volumeDevices: [{ name: "data", devicePath: "/dev/data" }] }
        : { volumeMounts: [{ name: "data", mountPath: "/data" }] },
    });

  beforeAll(async () => {
    [cluster, box] = await Promise.all([startControlPlane(), startSandbox()]);
    kubelet = await startKubelet(box, cluster.info, cluster.api);
    [disks, files] = await Promise.all([
      engineBehind(box).then(installOvirt),
      heketiBehind(box).then((storage) =>
        install(storage, { backend: "heketi-file", ...heketiReader(storage.server) }),
      ),
    ]);
  });
  afterAll(async () => {
    await box?.stop();
    for (const cleanUp of cleanUps.toReversed()) await cleanUp();
    await cluster?.stop();
  });

  async function provisionDisk(parameters, spec) {
    const { rig, server } = disks;
    const storageClassName = unique("class");
    const defaults = { storageDomainName: "data", secretName: "ovirt-credentials" };
    await rig.putClass({ name: storageClassName, parameters: { ...defaults, ...parameters } });
    const { claim, pv } = await rig.provision({ storageClassName, ...spec });
    return { claim, pv, disk: () => server.volumes().find(({ id }) => id === pv.spec.csi.volumeHandle) };
  }

  test.concurrent("the manual's pods have written to an oVirt disk and a Gluster volume", async ({ expect }) => {
    expect(await disks.pod.shell("cat /proc/mounts")).toContain(" /data ext4 rw");
    expect(await files.pod.shell("cat /proc/mounts")).toContain(" /data fuse.glusterfs rw");
    for (const { pod } of [disks, files]) expect(await pod.shell("cat /data/note")).toBe("hello");
  });

  test.concurrent("an oVirt disk serves pods with an fsGroup, from claim to deletion", async ({ expect }) => {
    const { rig } = disks;
    const fsType = "xfs";
    const { claim, pv, disk } = await provisionDisk({ fsType });

    const writer = await runAs({ runAsUser: 1000, fsGroup: 2000 }, claim);
    await writer.shell("id -u > /data/note");
    expect(await writer.shell("cat /proc/mounts")).toContain(` /data ${fsType} rw`);
    expect(disk().holders).toEqual([box.systemUuid]);

    await writer.delete();
    await until("the disk to detach", () => disk().holders.length === 0);
    const reader = await runAs({ runAsUser: 1001, fsGroup: 2000 }, claim);
    expect(await reader.shell("cat /data/note")).toBe("1000");

    await reader.delete();
    await rig.delete(claim);
    await rig.gone(pv);
    expect(disk()).toBeUndefined();
  });

  test.concurrent("a raw oVirt disk is written, grown and released", async ({ expect }) => {
    const { rig } = disks;
    const { claim, disk } = await provisionDisk({}, { volumeMode: "Block" });
    const pod = await runAs(ROOT_USER, claim, { raw: true });
    expect(await pod.shell("echo raw > /dev/data; busybox head -n 1 /dev/data")).toBe("raw");
    // The engine rounds this size up. The claim must come to rest all the same, at the size that it asked for.
    await rig.patch(claim, { spec: { resources: { requests: { storage: "2G" } } } });
    await rig.when(
      claim,
      (latest) => latest.status.capacity.storage === "1953125Ki" && !volumeConditions(latest).length,
    );
    expect(await pod.shell("busybox blockdev --getsize64 /dev/data")).toBe(String(1908 * 2 ** 20));
    expect(await rig.event(claim, "FileSystemResizeRequired")).toMatchObject({ count: 1 });
    await pod.delete();
    await until("the disk to detach", () => disk().holders.length === 0);
  });

  /** Makes the attachment that Kubernetes would make for a pod, and resolves with the device before any pod has it. */
  async function attachEarly(pv) {
    const { rig, nodeVariables } = disks;
    const { driver, volumeHandle } = pv.spec.csi;
    const name = `csi-${createHash("sha256").update(`${volumeHandle}${driver}worker`).digest("hex")}`;
    const attachment = await requestAttachment(rig, pv, { metadata: { name: "worker" } }, { name });
    await rig.when(attachment, ({ status }) => status.attached);
    return realpathSync(join(nodeVariables.DEVICE_FOLDER, `scsi-0QEMU_QEMU_HARDDISK_${volumeHandle}`));
  }

  test.concurrent("a new disk with stale bytes is formatted", async ({ expect }) => {
    const { claim, pv } = await provisionDisk({});
    await box.shell('yes stale | dd of="$0" bs=4096 seek=1 count=256 iflag=fullblock', await attachEarly(pv));
    const writer = await runAs(ROOT_USER, claim);
    expect(await writer.shell("echo kept > /data/note; cat /data/note")).toBe("kept");
  });

  // As the disk of a PV with csi.readOnly is. Kubelet says nothing of that to the plugin.
  test.concurrent("a disk that is attached read-only mounts", async ({ expect }) => {
    const { claim, pv } = await provisionDisk({});
    const device = await attachEarly(pv);
    await box.shell('echo kept > "$1/note"; mkfs.ext4 -q -d "$1" "$0"', device, box.mkdir("read-only"));
    await box.run("blockdev", "--setro", device);
    try {
      const reader = await runAs({ runAsUser: 1000, fsGroup: 2000 }, claim);
      expect(await reader.shell("cat /data/note")).toBe("kept");
      expect(await reader.shell("cat /proc/mounts")).toContain(" /data ext4 ro");
    } finally {
      await box.run("blockdev", "--setrw", device);
    }
  });

  test.concurrent("a shut-down xfs is kept from a new pod until the pod that is named has gone", async ({ expect }) => {
    const { rig } = disks;
    const { claim, pv } = await provisionDisk({ fsType: "xfs" });
    const first = await runAs(ROOT_USER, claim);
    await first.shell("echo kept > /data/note; busybox sync -f /data");
    const target = box.mounts("/var/lib/kubelet/pods/").find((path) => path.includes(pv.metadata.name));
    await box.run("xfs_io", "-x", "-c", "shutdown", target);
    const starting = runAs(ROOT_USER, claim);
    await until("the reason", async () =>
      JSON.stringify(await rig.api.list("Event", rig.tenant)).includes(
        `has shut down, and it is in use by pod ${first.key}`,
      ),
    );
    await first.delete();
    expect(await (await starting).shell("echo new > /data/other; cat /data/note")).toBe("kept");
  });

  test.concurrent("a disk's file system with ReadWriteMany, as cinder-csi binds them, mounts", async ({ expect }) => {
    const { rig, server } = disks;
    const { id } = await server.plant({ name: "old", size: 2 ** 30 });
    const [name, accessModes] = [unique("old"), ["ReadWriteMany"]];
    const csi = { driver: disks.pv.spec.csi.driver, volumeHandle: id, fsType: "ext4" };
    await rig.api.create({
      kind: "PersistentVolume",
      metadata: { name },
      spec: { csi, accessModes, capacity: { storage: "1Gi" } },
    });
    const claim = await rig.claim({ accessModes, volumeName: name, storageClassName: "" });
    await rig.bound(claim);
    const pod = await runAs(ROOT_USER, claim);
    expect(await pod.shell("echo kept > /data/note; cat /data/note")).toBe("kept");
    await pod.delete();
  });

  // Kubelet looks at the attachment only once it has waited two minutes for the volume.
  test.concurrent("a full node gives its pod back", { timeout: 400_000 }, async ({ expect, onTestFinished }) => {
    const rig = await deploy(cluster.info, { backend: "ovirt" });
    onTestFinished(rig.close);
    rig.sim.addVm({ id: box.systemUuid, name: "full" });
    const json = { reason: "Operation Failed", detail: "[Cannot attach Virtual Disk. Maximum PCI devices exceeded.]" };
    rig.sim.inject({ method: "POST", path: /diskattachments$/, status: 409, json, count: Infinity });
    const { claim, pv } = await rig.provision();
    const spec = { attachRequired: true, nodeAllocatableUpdatePeriodSeconds: 60 };
    await rig.api.create({ kind: "CSIDriver", metadata: { name: pv.spec.csi.driver }, spec });
    // Kubelet waits only for a volume that a container mounts.
    const containers = [{ name: "app", image: "app", volumeMounts: [{ name: "data", mountPath: "/data" }] }];
    const pod = await podUsing(rig, claim, { nodeName: "worker", containers });
    const { status } = await rig.when(pod, (latest) => latest.status.phase === "Failed", { timeout: 300_000 });
    expect(status.reason).toBe("VolumeAttachmentLimitExceeded");
  });

  test.concurrent("pods share a Gluster volume, and keep it while the plugin is replaced", async ({ expect }) => {
    const { rig, gluster, plugin, runPlugin } = files;
    const { claim, pv } = await rig.provision({ accessModes: ["ReadWriteMany"] });
    const [writer, reader] = await Promise.all([
      runAs({ runAsUser: 1000 }, claim),
      runAs({ runAsUser: 1001 }, claim, { readOnly: true }),
    ]);
    await writer.shell("id -u > /data/note");
    expect(await reader.shell("cat /data/note")).toBe("1000");
    await expect(reader.shell("echo x > /data/other")).rejects.toThrow("Read-only");

    await plugin.delete();
    await writer.shell("echo x > /data/other");
    await runPlugin();
    const successor = await runAs({ runAsUser: 1002 }, claim);
    expect(await successor.shell("echo 1002 > /data/last; cat /data/note /data/last")).toBe("1000\n1002");

    await Promise.all([writer, reader, successor].map((pod) => pod.delete()));
    await rig.delete(claim);
    await rig.gone(pv);
    expect(await gluster.volumes()).toEqual([files.pv.spec.csi.volumeAttributes.volume]);
  });
});
