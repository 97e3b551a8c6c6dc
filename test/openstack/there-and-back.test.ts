// From the real cinder-csi to Stowage and back, under a pod that never stops writing. The commands are those that the
// tools print, and docs/migration.md has to show each. Stowage's node plugin stands in for cinder-csi's throughout.
import { test } from "vitest";
import { runDeployment } from "../shipping/installed.ts";
import { read } from "../shipping/tools.ts";
import { skipUnlessRoot } from "../support/components.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { startKubelet } from "../support/kubelet.ts";
import { DRIVER, installCinderCsi, startCinderCsi } from "../support/openstack/cinder-csi.ts";
import { startGuest } from "../support/openstack/guest.ts";
import { cloudConf } from "../support/openstack/project.ts";
import { PATIENCE } from "../support/openstack/servers.ts";
import { runStowage } from "../support/process.ts";
import { startChartRegistry } from "../support/registry.ts";
import { deploy, unique } from "../support/rig.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";
import { fromSnapshot, requestSnapshot, snapshotClass, whenReady } from "../support/snapshots.ts";
import { until } from "../support/wait.ts";
import { openShell } from "../support/walkthrough.ts";

const WRITER = "echo first > /data/note; i=0; while :; do i=$((i + 1)); echo $i >> /data/log; sync; sleep 1; done";

/** The objects of the driver's manifests that the pre-flight reads. No controller makes pods for the Deployment. */
function driverObjects(conf) {
  const labels = { app: "csi-cinder-controllerplugin" };
  const container = {
    name: "cinder-csi-plugin",
    image: "cinder-csi-plugin",
    args: ["--cluster=$(CLUSTER_NAME)"],
    env: [{ name: "CLUSTER_NAME", value: "prod" }],
  };
  const pod = { containers: [container], volumes: [{ name: "config", secret: { secretName: "cloud-config" } }] };
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } };
  return [
    { kind: "Deployment", metadata: { namespace: "kube-system", name: labels.app }, spec },
    { kind: "CSIDriver", metadata: { name: DRIVER }, spec: { attachRequired: true } },
    {
      kind: "Secret",
      metadata: { namespace: "kube-system", name: "cloud-config" },
      stringData: { "cloud.conf": conf },
    },
    {
      kind: "StorageClass",
      metadata: { name: "cinder" },
      provisioner: DRIVER,
      parameters: { "csi.storage.k8s.io/fstype": "xfs" },
    },
  ];
}

test.skipIf(skipUnlessRoot)("there and back", { timeout: 1_500_000 }, async ({ expect, onTestFinished }) => {
  installCinderCsi();
  const [{ info, api, stop }, guest] = await Promise.all([startControlPlane(), startGuest()]);
  const { box, server: sim, nodeVariables } = guest;
  const conf = cloudConf(sim);
  onTestFinished(() => guest.stop().then(stop));
  onTestFinished(await startSnapshotController(info));
  const registry = await startChartRegistry();
  onTestFinished(registry.stop);
  const shell = await openShell(info, api, "shop", {}, registry);
  const nothingOfStowage = { namespace: "shop", rbac: shellOnly, secret: false, storageClass: false, start: false };
  const rig = await deploy(info, { backend: "cinder", sim, name: DRIVER, tenant: "shop", ...nothingOfStowage });
  rig.className = "cinder";
  onTestFinished(rig.close);

  await Promise.all(driverObjects(conf).map(api.create));
  let driver = await startCinderCsi(info, api, conf, "prod");
  onTestFinished(({ task }) => (task.result.state === "fail" && console.error(driver.log()), driver.stop()));
  const kubelet = await startKubelet(box, info, api);
  await kubelet.runPlugin("kube-system/plugin", DRIVER, { PROVISIONER_NAME: DRIVER, ...nodeVariables });

  const run = async (claim, script = "exec sleep 86400") => {
    await rig.bound(claim, PATIENCE);
    return kubelet.runPod(`shop/${unique("pod")}`, {
      restartPolicy: "Never",
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: claim.metadata.name } }],
      container: { command: ["sh", "-ec", script], volumeMounts: [{ name: "data", mountPath: "/data" }] },
    });
  };
  const classes = await Promise.all(
    ["snapshot", "backup"].map((type) => snapshotClass(rig, "Delete", { type, "force-create": "true" })),
  );
  const take = async (claim, snapshots) =>
    (await whenReady(rig, await requestSnapshot(rig, claim, { snapshots }), PATIENCE)).snapshot;
  const takeBoth = async (claim) => [await take(claim, classes[0]), await take(claim, classes[1])];
  /** Runs a tool as someone would who has set nothing, and gives the commands of its steps. */
  async function stowage(command) {
    const { code, stdout, stderr } = await runStowage([...command.split(" ").slice(1), "--json"], {
      KUBECONFIG: info.kubeconfig,
    });
    expect(code, stdout + stderr).toBe(0);
    const { entries } = JSON.parse(stdout);
    return { entries, commands: entries.flatMap(({ facts }) => facts?.command ?? []) };
  }
  async function follow(command) {
    expect(read("docs/migration.md")).toContain(command);
    return command.startsWith("stowage") ? stowage(command) : shell(command);
  }

  // cinder-csi makes volumes, a snapshot and a backup.
  const [data, idle] = await Promise.all([rig.claim(), rig.claim()]);
  const writer = await run(data, WRITER);
  await until("the first line", () => writer.shell("cat /data/log"));
  const theirs = await takeBoth(data);
  await rig.bound(idle, PATIENCE);

  // Stowage takes over.
  for (const command of (await follow("stowage migrate")).commands) {
    const result = await follow(command);
    if (command.startsWith("stowage migrate"))
      expect(result.entries.filter(({ status }) => status === "unchecked")).toEqual([]);
    if (command.includes("delete deployment")) await driver.stop();
    if (!command.startsWith("helm install")) continue;
    rig.processes.push(await runDeployment(info, api, "stowage"));
    await rig.stowage.logged(/"msg":"provisioning"/, PATIENCE);
  }

  const restored = await Promise.all(theirs.map((snapshot) => rig.claim(fromSnapshot(snapshot))));
  const fresh = await rig.claim();
  const [owner, ...readers] = await Promise.all([fresh, ...restored].map((claim) => run(claim)));
  expect(await Promise.all(readers.map((pod) => pod.shell("cat /data/note")))).toEqual(["first", "first"]);
  await owner.shell("echo second > /data/note; sync");
  const ours = await takeBoth(fresh);
  expect([(await sim.snapshots()).length, (await sim.backups()).length]).toEqual([2, 2]);
  const { volumeHandle: volumeId } = (await rig.bound(fresh)).spec.csi;
  expect((await sim.volume(volumeId)).metadata["cinder.csi.openstack.org/cluster"]).toBe("prod");

  // cinder-csi takes all of it back. One pod stops while neither driver runs.
  for (const command of (await follow("stowage hand-back")).commands) {
    await follow(command);
    if (!command.endsWith("--replicas=0")) continue;
    await rig.stowage.stop();
    await readers.pop().delete();
  }
  for (const kind of ["PersistentVolume", "PersistentVolumeClaim", "VolumeAttachment", "VolumeSnapshotContent"]) {
    const keys = (await api.list(kind)).flatMap(({ metadata }) => [
      ...Object.keys(metadata.annotations ?? {}),
      ...(metadata.finalizers ?? []),
    ]);
    expect(
      keys.filter((key) => key.startsWith("stowage")),
      kind,
    ).toEqual([]);
  }
  await api.create(driverObjects(conf).find(({ kind }) => kind === "CSIDriver"));
  driver = await startCinderCsi(info, api, conf, "prod");

  await owner.delete();
  await sim.volumeIs(volumeId, "available");
  await driver.call("ControllerExpandVolume", { volumeId, capacityRange: { requiredBytes: 2 * 2 ** 30 } });
  expect((await sim.volume(volumeId)).size).toBe(2);
  const [last, again] = await Promise.all([take(fresh, classes[0]), rig.claim(fromSnapshot(ours[1]))]);
  const lastReaders = await Promise.all([fresh, again].map((claim) => run(claim)));
  expect(await Promise.all(lastReaders.map((pod) => pod.shell("cat /data/note")))).toEqual(["second", "second"]);

  const lines = (await writer.shell("cat /data/log")).split("\n").map(Number);
  expect(lines.filter((line, index) => line !== index + 1)).toEqual([]);
  await until("another line", async () => (await writer.shell("cat /data/log")).split("\n").length > lines.length);

  await Promise.all([writer, ...readers, ...lastReaders].map((pod) => pod.delete()));
  await Promise.all([...theirs, ...ours, last, data, idle, fresh, again, ...restored].map(rig.delete));
  const leftovers = async () => [
    ...(await api.list("PersistentVolume")),
    ...(await api.list("VolumeSnapshotContent")),
    ...(await sim.volumes()),
    ...(await sim.snapshots()),
    ...(await sim.backups()),
  ];
  await until("everything to go", async () => (await leftovers()).length === 0, PATIENCE).catch(() => {});
  expect(await leftovers()).toEqual([]);
});

/** The rig is used only for its claims and waits, and needs no more than its service account. */
function shellOnly(objects) {
  return objects.filter(({ kind }) => kind === "ServiceAccount");
}
