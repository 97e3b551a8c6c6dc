// From a claim to a pod's file: real control plane, kubelet and OpenStack, with Cinder's volumes as loop devices.
import { test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { startKubelet } from "../support/kubelet.ts";
import { startGuest } from "../support/openstack/guest.ts";
import { PATIENCE } from "../support/openstack/servers.ts";
import { deploy, unique, volumeIdOf } from "../support/rig.ts";
import { sleep } from "../support/wait.ts";

const DRIVER = "cinder.csi.openstack.org";

const title = "a pod writes a file, the volume grows, a second pod reads it, and the claim's end removes the volume";
test.skipIf(skipUnlessRoot)(title, { timeout: 900_000 }, async ({ expect, onTestFinished }) => {
  const [cluster, guest] = await Promise.all([startControlPlane(), startGuest()]);
  onTestFinished(() => guest.stop().then(cluster.stop));
  const { box, server } = guest;
  const storageClass = { parameters: { fsType: "xfs" } };
  const [kubelet, rig] = await Promise.all([
    startKubelet(box, cluster.info, cluster.api),
    deploy(cluster.info, { backend: "cinder", name: DRIVER, sim: server, storageClass }),
  ]);
  onTestFinished(rig.close);
  const driver = { apiVersion: "storage.k8s.io/v1", kind: "CSIDriver", metadata: { name: DRIVER } };
  await cluster.api.create({ ...driver, spec: { attachRequired: true } });
  await kubelet.runPlugin(`${rig.namespace}/node`, DRIVER, { PROVISIONER_NAME: DRIVER, ...guest.nodeVariables });

  const run = (volume) =>
    kubelet.runPod(`${rig.tenant}/${unique("pod")}`, {
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: volume.metadata.name } }],
      container: { volumeMounts: [{ name: "data", mountPath: "/data" }] },
    });
  const gibSeenBy = async (pod) => Math.round((await pod.shell("echo $(( $(stat -f -c '%b * %S' /data) ))")) / 2 ** 30);
  const { claim, pv } = await rig.provision();
  const id = volumeIdOf(pv);
  const writer = await run(claim);
  await writer.shell("echo kept > /data/note");
  expect(await gibSeenBy(writer)).toBe(1);

  // Cinder reports the new size before the guest has it. The claim must not.
  const showNewSize = server.fault("rescan", "hang");
  await rig.patch(claim, { spec: { resources: { requests: { storage: "2Gi" } } } });
  await rig.when(pv, ({ spec }) => spec.capacity.storage === "2Gi", PATIENCE);
  await sleep(4_000);
  expect((await rig.reread(claim)).status.capacity.storage).toBe("1Gi");
  showNewSize();
  await rig.when(claim, ({ status }) => status.capacity.storage === "2Gi", PATIENCE);
  expect(await gibSeenBy(writer)).toBe(2);

  await writer.delete();
  await server.volumeIs(id, "available");
  const reader = await run(claim);
  expect(await reader.shell("cat /data/note")).toBe("kept");
  await reader.delete();
  await server.volumeIs(id, "available");

  // The same disk, through a PV of the plugin that Kubernetes had built in.
  const old = await rig.claim({ volumeName: "in-tree", storageClassName: "" });
  const terms = { capacity: { storage: "2Gi" }, accessModes: ["ReadWriteOnce"] };
  const spec = { ...terms, cinder: { volumeID: id, fsType: "xfs" } };
  const oldPv = await rig.api.create({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name: "in-tree" },
    spec,
  });
  await rig.bound(old);
  const oldReader = await run(old);
  expect(await oldReader.shell("cat /data/note")).toBe("kept");
  await oldReader.delete();

  await Promise.all([old, oldPv, claim].map(rig.delete));
  await rig.gone(pv, PATIENCE);
  expect(await server.volumes()).toEqual([]);
});
