// The full smoke test on two real kubelets, with a simulated engine whose disks are loop devices.
import { afterAll, beforeAll, describe, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { startKubelet } from "../support/kubelet.ts";
import { deviceFolderIn } from "../support/loop-devices.ts";
import { startLoopDisks } from "../support/ovirt/loop-disks.ts";
import { startEngine } from "../support/ovirt/simulator.ts";
import { deploy } from "../support/rig.ts";
import { startSandbox } from "../support/sandbox.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";
import { report } from "../support/tools.ts";

describe.skipIf(skipUnlessRoot)("doctor --smoke --full", { timeout: 400_000 }, () => {
  let rig;
  const cleanUps = [];

  beforeAll(async () => {
    const [cluster, ...boxes] = await Promise.all([startControlPlane(), startSandbox(), startSandbox()]);
    const folders = new Map(boxes.map((box) => [box.systemUuid, deviceFolderIn(box)]));
    const disks = await startLoopDisks({ byIdFolder: ({ id }) => folders.get(id).deviceFolder });
    // The domain "faulty" restores the present data of a snapshot's source, and not the snapshot's own.
    const sources = new Map();
    const created = (disk) => {
      sources.set(disk.id, disk.sourceId);
      const isFaulty = disk.domainId === sim.domains[1].id;
      return disks.hooks.created({ ...disk, sourceId: (isFaulty && sources.get(disk.sourceId)) || disk.sourceId });
    };
    const sim = await startEngine({
      hooks: { ...disks.hooks, created },
      domains: [{ name: "sound" }, { name: "faulty" }],
    });
    cleanUps.push(cluster.stop, await startSnapshotController(cluster.info), disks.stop, () => sim.stop());
    rig = await deploy(cluster.info, { backend: "ovirt", sim, storageClass: false });
    cleanUps.push(rig.close, ...boxes.map((box) => box.stop));
    for (const name of ["sound", "faulty"])
      await rig.putClass({ name, parameters: { storageDomainName: name, fsType: "xfs" } });
    const startNode = async (box, index) => {
      sim.addVm({ id: box.systemUuid, name: `vm-${index}` });
      const kubelet = await startKubelet(box, cluster.info, cluster.api, { name: `node-${index}` });
      const env = { PROVISIONER_NAME: rig.name, ...folders.get(box.systemUuid).nodeVariables };
      await kubelet.runPlugin(`${rig.namespace}/plugin-${index}`, rig.name.replace("/", "."), env);
    };
    await Promise.all(boxes.map(startNode));
  });
  afterAll(async () => {
    for (const cleanUp of cleanUps.toReversed()) await cleanUp();
  });

  test("passes on sound storage, fails where a restore has later data, and leaves nothing", async ({ expect }) => {
    const smoke = async (className) => {
      const { entries } = await report(rig, [
        "doctor",
        "--smoke",
        className,
        "--full",
        "--image=localhost/busybox:test",
      ]);
      return Object.fromEntries(entries.filter(({ group }) => group === "Smoke test").map((one) => [one.subject, one]));
    };
    const [sound, faulty] = await Promise.all([smoke("sound"), smoke("faulty")]);
    const failures = (steps) => Object.values(steps).filter(({ status }) => !["ok", "note"].includes(status));

    expect(Object.keys(sound)).toEqual(["create", "pod", "grow", "snapshot", "clone", "restore", "move", "delete"]);
    expect(failures(sound)).toEqual([]);
    const [first, second] = [sound.pod, sound.move].map(({ detail }) => /node-\d/.exec(detail)[0]);
    expect(second).not.toBe(first);
    expect(failures(faulty)).toMatchObject([
      { subject: "restore", detail: expect.stringMatching(/the volume holds '\w+', not '\w+'/) },
    ]);

    expect(rig.sim.volumes()).toEqual([]);
    for (const kind of ["PersistentVolume", "VolumeSnapshotContent", "VolumeSnapshotClass"])
      expect(await rig.api.list(kind), kind).toEqual([]);
  });
});
