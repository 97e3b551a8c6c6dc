// From a vSphere claim to a pod's files: real control plane, kubelet and containerd, with a loop device behind each WWN.
import { afterAll, beforeAll, describe, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { startKubelet } from "../support/kubelet.ts";
import { unique } from "../support/rig.ts";
import { startSandbox } from "../support/sandbox.ts";
import { addClass, addOldVolume, CSI_DRIVER, IN_TREE_PLUGIN } from "../support/vsphere/replaced.ts";
import { vcenterBehind } from "../support/vsphere/sandbox.ts";
import { credentialsOf } from "../support/vsphere/simulator.ts";
import { until } from "../support/wait.ts";
import { followWalkthrough } from "../support/walkthrough.ts";

describe.skipIf(skipUnlessRoot)("pods on vSphere", () => {
  let cluster, box, kubelet, storage, rig, hello;

  beforeAll(async () => {
    [cluster, box] = await Promise.all([startControlPlane(), startSandbox()]);
    [kubelet, storage] = await Promise.all([startKubelet(box, cluster.info, cluster.api), vcenterBehind(box)]);
    const { server: sim, nodeVariables } = storage;
    const reader = { backend: "vsphere", name: CSI_DRIVER, files: credentialsOf(sim) };
    ({ rig, ...hello } = await followWalkthrough(cluster.info, { ...reader, sim, kubelet, nodeVariables }));
  });
  afterAll(async () => {
    await box?.stop();
    await rig?.close();
    await storage?.stop();
    await cluster?.stop();
  });

  const runPod = ({ metadata }) =>
    kubelet.runPod(`${metadata.namespace}/${unique("pod")}`, {
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: metadata.name } }],
      container: { volumeMounts: [{ name: "data", mountPath: "/data" }] },
    });

  /** One pod writes, the disk is unplugged, and a second pod reads. Then the claim goes, and the disk with it. */
  async function writeThenRead({ claim, pv, pod }, disk, fsType, expect, whileWriting) {
    const writer = pod ?? (await runPod(claim));
    await writer.shell("echo kept > /data/note");
    expect(await writer.shell("cat /proc/mounts")).toContain(` /data ${fsType} rw`);
    expect(disk.holders).toEqual([storage.vm.id]);
    await whileWriting?.(writer);
    await writer.delete();
    await until("the disk to detach", () => disk.holders.length === 0);

    const reader = await runPod(claim);
    expect(await reader.shell("cat /data/note")).toBe("kept");
    await reader.delete();
    await rig.delete(claim);
    await rig.gone(pv);
    expect(rig.sim.volumes()).not.toContain(disk);
    expect(rig.sim.failedTasks()).toEqual([]);
  }

  const diskOf = ({ pv }) => rig.sim.volumes().find(({ id }) => id === pv.spec.csi.volumeHandle);

  test.concurrent("an in-tree class's disk with ext3", async ({ expect }) => {
    const parameters = { datastore: "shared", diskformat: "zeroedthick", fstype: "ext3" };
    const volume = await rig.provision({ storageClassName: await addClass(rig, IN_TREE_PLUGIN, parameters) });
    await writeThenRead(volume, diskOf(volume), "ext3", expect);
  });

  test.concurrent("the manual's disk with xfs, which grows under its pod", async ({ expect }) => {
    expect(await hello.pod.shell("cat /data/note")).toBe("hello");
    await writeThenRead(hello, diskOf(hello), "xfs", expect, async (writer) => {
      await rig.patch(hello.claim, { spec: { resources: { requests: { storage: "2Gi" } } } });
      await rig.when(hello.claim, ({ status }) => status.capacity.storage === "2Gi");
      expect(Math.round((await writer.shell("echo $(( $(stat -f -c '%b * %S' /data) ))")) / 2 ** 30)).toBe(2);
    });
  });

  test.concurrent("an in-tree PV's plain VMDK", async ({ expect }) => {
    const disk = await rig.sim.plant({ file: "kubevols/kubernetes-dynamic-old.vmdk" });
    const source = { vsphereVolume: { volumePath: disk.path, fsType: "ext4" } };
    const volume = await addOldVolume(rig, IN_TREE_PLUGIN, await addClass(rig, IN_TREE_PLUGIN, {}), source);
    await writeThenRead(volume, disk, "ext4", expect);
  });
});
