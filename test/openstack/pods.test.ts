// From a claim to a pod's file: real control plane, kubelet and OpenStack, with Cinder's volumes as loop devices.
import { test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { startKubelet } from "../support/kubelet.ts";
import { startGuest } from "../support/openstack/guest.ts";
import { PATIENCE } from "../support/openstack/servers.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";
import { fromClaim, fromSnapshot, requestSnapshot, whenReady } from "../support/snapshots.ts";
import { sleep } from "../support/wait.ts";
import { followWalkthrough } from "../support/walkthrough.ts";

const DRIVER = "cinder.csi.openstack.org";

const downloadedCloudsYaml = (variables) => `clouds:
  openstack:
    auth:
      auth_url: ${variables.OS_AUTH_URL}
      application_credential_id: "${variables.OS_APPLICATION_CREDENTIAL_ID}"
      application_credential_secret: "${variables.OS_APPLICATION_CREDENTIAL_SECRET}"
    region_name: "${variables.OS_REGION_NAME}"
    interface: "public"
    identity_api_version: 3
    auth_type: "v3applicationcredential"
`;

const title =
  "the manual's pod writes a file, the volume grows, a second pod and two copies have it, and the claims' end removes all";
test.skipIf(skipUnlessRoot)(title, { timeout: 900_000 }, async ({ expect, onTestFinished }) => {
  const [cluster, guest] = await Promise.all([startControlPlane(), startGuest()]);
  onTestFinished(() => guest.stop().then(cluster.stop));
  const { box, server, variables, nodeVariables } = guest;
  const kubelet = await startKubelet(box, cluster.info, cluster.api);
  const files = { "clouds.yaml": downloadedCloudsYaml(variables) };
  const {
    rig,
    claim,
    pv,
    pod: writer,
  } = await followWalkthrough(cluster.info, {
    backend: "cinder",
    name: DRIVER,
    files,
    sim: server,
    kubelet,
    nodeVariables,
  });
  onTestFinished(rig.close);

  const run = (volume) =>
    kubelet.runPod(`${rig.tenant}/${unique("pod")}`, {
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: volume.metadata.name } }],
      container: { volumeMounts: [{ name: "data", mountPath: "/data" }] },
    });
  const gibSeenBy = async (pod) => Math.round((await pod.shell("echo $(( $(stat -f -c '%b * %S' /data) ))")) / 2 ** 30);
  const id = volumeIdOf(pv);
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
  expect(await reader.shell("cat /data/note")).toBe("hello");

  // Both copies are taken while the source is in use, and are mounted beside it.
  onTestFinished(await startSnapshotController(cluster.info));
  await reader.shell("echo old > /data/state; sync");
  const { snapshot } = await whenReady(rig, await requestSnapshot(rig, claim), PATIENCE);
  await reader.shell("echo new > /data/state; sync");
  const copies = [
    await rig.claim({ size: "3Gi", ...fromSnapshot(snapshot) }),
    await rig.claim({ size: "2Gi", ...fromClaim(claim) }),
  ];
  const copyPvs = await Promise.all(copies.map((copy) => rig.bound(copy, PATIENCE)));
  const users = await Promise.all(copies.map(run));
  expect(await Promise.all(users.map((pod) => pod.shell("cat /data/state")))).toEqual(["old", "new"]);
  expect(await Promise.all(users.map(gibSeenBy))).toEqual([3, 2]);
  await Promise.all([reader, ...users].map((pod) => pod.delete()));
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
  expect(await oldReader.shell("cat /data/note")).toBe("hello");
  await oldReader.delete();

  await Promise.all([old, oldPv, claim, snapshot, ...copies].map(rig.delete));
  for (const one of [pv, ...copyPvs]) await rig.gone(one, PATIENCE);
  expect([await server.volumes(), await server.snapshots()]).toEqual([[], []]);
});
