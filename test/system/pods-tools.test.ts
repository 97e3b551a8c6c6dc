// Each way in which no pod can mount makes the tools fail, and their fix is then carried out. Real kubelet and Gluster.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { CHART, helm, newFile } from "../shipping/tools.ts";
import { skipUnlessRoot } from "../support/components.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { engineBehind, heketiBehind } from "../support/csi-backends.ts";
import { pluginImages, relayApiServer, startWorkloadControllers } from "../support/kubelet-workloads.ts";
import { startKubelet } from "../support/kubelet.ts";
import { deploy, keyOf, unique } from "../support/rig.ts";
import { startSandbox } from "../support/sandbox.ts";
import { report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const [NAMESPACE, NAME] = ["storage", "example.org/files"];
const SLOWLY = { timeout: 150_000, interval: 1_000 };

describe.skipIf(skipUnlessRoot)("the tools, when no pod can mount", { timeout: 400_000 }, () => {
  let cluster, api, box, kubelet, files, disks, rig, diskRig, relay;
  const cleanUps = [];

  const release = (node) => {
    const image = { repository: "localhost/stowage", tag: "0.1.0", pullPolicy: "Never" };
    const values = {
      provisionerName: NAME,
      image,
      controller: { replicas: 0 },
      node: { extraEnv: relay.env, ...node },
    };
    return helm(["upgrade", "--install", "stowage", CHART, "-n", NAMESPACE, "-f", newFile(values)], cluster.info);
  };
  const problemOf = (one, args, pattern) =>
    until(
      `a problem like ${pattern}`,
      async () => (await report(one, args)).problems.find(({ detail }) => pattern.test(detail)),
      SLOWLY,
    );
  const allWell = (one, args) => until("no problem", async () => (await report(one, args)).ok, SLOWLY);
  const commandIn = ({ fix }) => fix.slice(fix.indexOf("kubectl"));
  const podOn = ({ metadata }) => ({
    securityContext: { runAsUser: 1000, fsGroup: 1000 },
    volumes: [{ name: "data", persistentVolumeClaim: { claimName: metadata.name } }],
    container: { volumeMounts: [{ name: "data", mountPath: "/data" }] },
  });
  const run = (claim, name = unique("pod")) => kubelet.runPod(`${claim.metadata.namespace}/${name}`, podOn(claim));

  beforeAll(async () => {
    [cluster, box] = await Promise.all([startControlPlane(), startSandbox()]);
    api = cluster.api;
    cleanUps.push(startWorkloadControllers(cluster.info));
    kubelet = await startKubelet(box, cluster.info, api);
    [files, disks] = await Promise.all([heketiBehind(box), engineBehind(box)]);
    relay = await relayApiServer(box, cluster.info);
    const addImage = await pluginImages(box);
    for (const tag of ["0.1.0", "0.1.1"]) await addImage(tag);
    await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: NAMESPACE } });
    await release({ enabled: false });
    rig = await deploy(cluster.info, {
      backend: "heketi-file",
      sim: files.server,
      namespace: NAMESPACE,
      name: NAME,
      rbac: () => [],
    });
    diskRig = await deploy(cluster.info, {
      backend: "ovirt",
      sim: disks.server,
      storageClass: { parameters: { storageDomainName: "data" } },
    });
    cleanUps.push(files.stop, disks.stop, rig.close, diskRig.close);
    const env = { PROVISIONER_NAME: diskRig.name, MAX_VOLUMES: "7", ...disks.nodeVariables };
    await kubelet.runPlugin(`${diskRig.namespace}/node`, diskRig.name.replace("/", "."), env);
  });
  afterAll(async () => {
    await box?.stop();
    for (const cleanUp of cleanUps.toReversed()) await cleanUp();
    await cluster?.stop();
  });

  test("a plugin's attach limit is where the scheduler looks for it", async () => {
    const [{ spec }] = await api.list("CSINode");
    expect(spec.drivers).toMatchObject([{ name: diskRig.name.replace("/", "."), allocatable: { count: 7 } }]);
  });

  test("no plugin, then a wrong kubelet folder, and at last a smoke test whose pod writes", async () => {
    const { problems } = await report(rig, ["doctor", "--smoke", rig.className]);
    expect(problems.map(({ code }) => code)).toEqual(["csi-driver", "plugin", "smoke-pod"]);
    for (const { fix } of problems) expect(fix).toContain("node.enabled");
    const { claim } = await rig.provision();
    await rig.event(claim, "NodePluginMissing");

    await box.shell("mkdir -p /var/lib/kubelet/elsewhere/plugins_registry");
    await release({ enabled: true, kubeletRoot: "/var/lib/kubelet/elsewhere" });
    const starting = run(claim);
    expect((await problemOf(rig, ["doctor"], /is running, but has not registered/)).fix).toContain("node.kubeletRoot");
    expect((await problemOf(rig, ["explain", keyOf(claim)], /no node has registered/)).fix).toContain(
      "node.kubeletRoot",
    );

    await release({ enabled: true });
    await (await starting).delete();
    await allWell(rig, ["doctor"]);
    const smoke = await report(rig, ["doctor", "--smoke", rig.className]);
    expect(smoke.withCode("smoke-pod")).toMatchObject([
      { status: "ok", detail: expect.stringContaining("wrote a file") },
    ]);
    expect(smoke.problems).toEqual([]);
    expect(await api.list("PersistentVolumeClaim", NAMESPACE)).toEqual([]);
  });

  test("a plugin of another version than the controller", async () => {
    const labels = { "app.kubernetes.io/name": "stowage", "app.kubernetes.io/component": "controller" };
    const spec = {
      schedulerName: "none",
      serviceAccountName: "stowage",
      containers: [{ name: "stowage", image: "localhost/stowage:0.1.1" }],
    };
    await api.create({
      apiVersion: "v1",
      kind: "Pod",
      metadata: { namespace: NAMESPACE, name: "controller", labels },
      spec,
    });
    const found = await problemOf(rig, ["doctor"], /plugin runs .*0\.1\.0, and the controller .*0\.1\.1/);
    expect(await rig.shell(commandIn(found))).toMatchObject({ code: 0 });
    await allWell(rig, ["doctor"]);
  });

  test("a Gluster client that has died under its pod", async () => {
    const { claim } = await rig.provision({ accessModes: ["ReadWriteMany"] });
    const pod = await run(claim);
    await pod.shell("echo kept > /data/note");
    const stagings = () => box.mounts("/var/lib/kubelet/plugins/").filter((path) => path.endsWith("/globalmount"));
    await files.gluster.killClient(await until("one staged volume", () => stagings().length === 1 && stagings()[0]));
    for (const args of [["doctor"], ["explain", keyOf(claim)], ["explain", "--pod", pod.key]]) {
      expect((await problemOf(rig, args, /is broken for pod/)).fix).toContain("Recreate the workloads");
    }
    await pod.delete();
    expect(await (await run(claim)).shell("cat /data/note")).toBe("kept");
    for (const args of [["doctor"], ["explain", keyOf(claim)]]) await allWell(rig, args);
  });

  test("an ext4 disk under a PV that says xfs", async () => {
    await diskRig.putClass({ name: "xfs", parameters: { storageDomainName: "data", fsType: "xfs" } });
    const { claim, pv } = await diskRig.provision({ storageClassName: "xfs" });
    const replace = (from, to) =>
      `kubectl get pv ${pv.metadata.name} -o json | sed 's/"${from}"/"${to}"/; s/"storageClassName": "${to}"/"storageClassName": "xfs"/' > pv.json
       kubectl delete pv ${pv.metadata.name} --wait=false; kubectl patch pv ${pv.metadata.name} -p '{"metadata":{"finalizers":null}}'; kubectl create -f pv.json`;
    const inFolder = (command) => diskRig.shell(`cd ${cluster.info.folder} && ${command}`);
    const detached = () =>
      until(
        "the disk to detach",
        async () =>
          !(await api.list("VolumeAttachment")).some(
            ({ spec }) => spec.source.persistentVolumeName === pv.metadata.name,
          ),
        SLOWLY,
      );
    await inFolder(replace("xfs", "ext4"));
    await diskRig.bound(claim);
    const writer = await run(claim);
    await writer.shell("echo kept > /data/note");
    await writer.delete();
    await detached();
    await inFolder(replace("ext4", "xfs"));
    await diskRig.bound(claim);

    const { container, ...spec } = podOn(claim);
    const containers = [{ name: "main", image: "localhost/busybox:test", ...container }];
    const metadata = { namespace: diskRig.tenant, name: "stuck" };
    const stuck = await api.create({
      apiVersion: "v1",
      kind: "Pod",
      metadata,
      spec: { ...spec, containers, nodeName: "worker" },
    });
    const found = await problemOf(diskRig, ["explain", keyOf(claim)], /holds ext4, not xfs/);
    await problemOf(diskRig, ["doctor"], /holds ext4, not xfs/);
    await diskRig.delete(stuck).then(() => diskRig.gone(stuck, SLOWLY));
    expect(await inFolder(commandIn(found))).toMatchObject({ code: 0 });
    await diskRig.bound(claim);
    expect(await (await run(claim)).shell("cat /data/note")).toBe("kept");
    await allWell(diskRig, ["explain", keyOf(claim)]);
  });

  test("a pod that returns while its disk is being detached runs, and the disk is never unplugged", async () => {
    const { claim, pv } = await diskRig.provision();
    const first = await run(claim);
    await first.shell("echo kept > /data/note");
    const attachment = {
      kind: "VolumeAttachment",
      ...(await api.list("VolumeAttachment")).find(({ spec }) => spec.source.persistentVolumeName === pv.metadata.name),
    };
    disks.server.setVmStatus(box.systemUuid, "migrating");
    await first.delete();
    await diskRig.event(claim, "DetachFailed");
    // Kubernetes stalls for two minutes if the attachment goes just as it tries to attach. Its tries grow rarer, so
    // Stowage is held until one has just failed.
    diskRig.stowage.signal("SIGSTOP");
    const returning = run(claim, "returning");
    const refusals = () => api.list("Event", diskRig.tenant, "fieldSelector=involvedObject.name=returning");
    await until(
      "four tries",
      async () => (await refusals()).some(({ reason, count }) => reason === "FailedAttachVolume" && count >= 4),
      { interval: 100 },
    );
    diskRig.stowage.signal("SIGCONT");
    await diskRig.event(claim, "Detaching", /Left the disk plugged in/);
    await diskRig.when(attachment, ({ metadata }) => metadata.uid !== attachment.metadata.uid, { timeout: 150_000 });
    disks.server.setVmStatus(box.systemUuid, "up");
    expect(await (await returning).shell("cat /data/note")).toBe("kept");
    expect(
      disks.server.history.filter(({ event, id }) => event === "detached" && id === pv.spec.csi.volumeHandle),
    ).toEqual([]);
  });
});
