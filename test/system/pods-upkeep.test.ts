// The shipped chart under real kubelet, with real Gluster. Each test starts where the one before it ended.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { CHART, helm, newFile, read } from "../shipping/tools.ts";
import { selfSigned } from "../support/certificates.ts";
import { releasedCheckout } from "../support/build.ts";
import { skipUnlessRoot } from "../support/components.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { heketiBehind } from "../support/csi-backends.ts";
import { startHeketi } from "../support/heketi/simulator.ts";
import {
  connectSandbox,
  pluginImages,
  SERVICE_NETWORK,
  startWorkloadControllers,
} from "../support/kubelet-workloads.ts";
import { startKubelet } from "../support/kubelet.ts";
import { FORMAT_1 } from "../support/released.ts";
import { deploy, unique, volumeIdOf } from "../support/rig.ts";
import { startSandbox } from "../support/sandbox.ts";
import { sleep, until } from "../support/wait.ts";

const NAMESPACE = "storage";
const SLOWLY = { interval: 250, timeout: 120_000 };

/** Appends through one open file, and reopens another, without pause. It ends at the first error. */
const WRITE = "exec 3>>/data/log; n=0; while :; do n=$((n+1)); echo $n >&3; echo $n > /data/last; sleep 0.02; done";

describe.skipIf(skipUnlessRoot)("Gluster pods while the node plugin and its surroundings change", () => {
  let cluster, api, box, kubelet, storage, rig, network, addImage, claim, pv, writer;
  const cleanUps = [];

  const release = (verb, tag, { node = {} } = {}) => {
    const image = { repository: "localhost/stowage", tag, pullPolicy: "Never" };
    const values = { provisionerName: rig.name, image, controller: { replicas: 0 }, node: { enabled: true, ...node } };
    const flags = ["-n", NAMESPACE, "-f", newFile(values), "--wait", "--timeout=120s"];
    return helm([verb, "stowage", CHART, ...flags], cluster.info);
  };
  const plugins = async () =>
    (await api.list("Pod", NAMESPACE)).map(({ metadata, spec, status }) => ({
      name: metadata.name,
      tag: spec.containers[0].image.split(":")[1],
      isReady: status.conditions?.some((one) => one.type === "Ready" && one.status === "True") ?? false,
      container: status.containerStatuses?.[0],
    }));
  const onlyPlugin = (isWanted) =>
    until(
      "the plugin",
      async () => {
        const [plugin, other] = await plugins();
        return !other && plugin.isReady && isWanted(plugin) && plugin;
      },
      SLOWLY,
    );
  const logOf = (name) => box.shell(`tail -n 50 /var/log/pods/${NAMESPACE}_${name}*/stowage/*.log`);
  const fromPlugin = (path) => box.run("busybox", "wget", "-qO-", `http://127.0.0.1:9841${path}`);
  const brokenMounts = (count) =>
    until(`${count} broken`, async () => (await fromPlugin("/metrics")).match(`broken_mounts{.*} ${count}\n`), SLOWLY);
  const eventOn = (name, reason, words) =>
    until(
      `${reason} on ${name}`,
      async () =>
        (await api.list("Event", rig.tenant)).find(
          (event) => event.involvedObject.name === name && event.reason === reason && event.message.includes(words),
        ),
      SLOWLY,
    );
  const run = (name, { metadata } = claim, command = undefined) =>
    kubelet.runPod(`${rig.tenant}/${name}`, {
      restartPolicy: "Never",
      securityContext: { runAsUser: 1000 },
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: metadata.name } }],
      container: { command, volumeMounts: [{ name: "data", mountPath: "/data" }] },
    });
  const volumeOf = ({ spec }) => spec.csi.volumeAttributes.volume;

  /** The writer is still at work, and every line that it wrote is on the brick. */
  async function expectUnbrokenWriting() {
    const lines = () =>
      readFileSync(join(box.folder, "bricks", volumeOf(pv), "log"), "utf8")
        .split("\n")
        .slice(0, -1);
    const before = await until("the log", () => lines().length);
    await until("more lines", () => lines().length > before + 10);
    expect(lines().filter((line, index) => Number(line) !== index + 1)).toEqual([]);
  }

  beforeAll(async () => {
    [cluster, box] = await Promise.all([startControlPlane({ serviceNetwork: SERVICE_NETWORK }), startSandbox()]);
    api = cluster.api;
    cleanUps.push(startWorkloadControllers(cluster.info));
    network = await connectSandbox(box, cluster.info);
    kubelet = await startKubelet(box, cluster.info, api, { network });
    storage = await heketiBehind(box);
    cleanUps.push(storage.stop);
    rig = await deploy(cluster.info, { backend: "heketi-file", sim: storage.server });
    cleanUps.push(rig.close);
    addImage = await pluginImages(box);
    await addImage("old");
    await addImage("new");
    await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: NAMESPACE } });

    await release("install", "old");
    ({ claim, pv } = await rig.provision({ accessModes: ["ReadWriteMany"] }));
    writer = await run("writer", claim, ["sh", "-ec", WRITE]);
    await expectUnbrokenWriting();
  });
  beforeEach(({ onTestFailed }) => onTestFailed(async () => console.error(await plugins(), await logOf(""))));
  afterAll(async () => {
    await box?.stop();
    for (const cleanUp of cleanUps.toReversed()) await cleanUp();
    await cluster?.stop();
  });

  test("helm upgrade --wait replaces the plugin, and writing goes on", async () => {
    await release("upgrade", "new");
    await onlyPlugin(({ tag }) => tag === "new");
    await kubelet.ctr("images", "remove", "localhost/stowage:old");
    await expectUnbrokenWriting();
  });

  test("writing goes on, also through a mount of its own, while the plugin is killed", async () => {
    const own = await run("own", (await rig.provision()).claim);
    const { container } = await onlyPlugin(Boolean);
    await kubelet.ctr("tasks", "kill", "--all", "--signal=KILL", container.containerID.replace("containerd://", ""));
    await onlyPlugin((plugin) => plugin.container.restartCount > container.restartCount);
    await expectUnbrokenWriting();
    expect(await own.shell("echo kept > /data/note; cat /data/note")).toBe("kept");
    await own.delete();
  });

  test("an upgrade with the manual's values for TLS lets an encrypted volume mount, and writing goes on", async () => {
    const { key, cert } = selfSigned();
    const stringData = { "glusterfs.pem": cert, "glusterfs.key": key, "glusterfs.ca": cert };
    await box.shell("mount -t tmpfs tmpfs /usr/lib/ssl");
    for (const [file, text] of Object.entries(stringData)) writeFileSync(box.path(`/usr/lib/ssl/${file}`), text);
    const encrypted = await rig.provision();
    const name = volumeOf(encrypted.pv);
    await storage.gluster.volume("stop", name);
    await storage.gluster.volume("set", name, "client.ssl", "on", "server.ssl", "on");
    await storage.gluster.volume("start", name);
    const starting = run("encrypted", encrypted.claim);
    await eventOn("encrypted", "FailedMount", "did not mount");

    const metadata = { namespace: NAMESPACE, name: "gluster-tls" };
    await api.create({ apiVersion: "v1", kind: "Secret", metadata, stringData });
    const { node } = parse(/```yaml\n(# tls-values\.yaml\n[^`]+)```/.exec(read("docs/node.md"))[1]);
    const before = await onlyPlugin(Boolean);
    await release("upgrade", "new", { node });
    await onlyPlugin((plugin) => plugin.name !== before.name);
    const pod = await starting;
    expect(await pod.shell("echo secret > /data/note; cat /data/note")).toBe("secret");
    await expectUnbrokenWriting();
    await pod.delete();
  });

  test("an outage is reported, and a pod that starts during it runs once it ends", async () => {
    await writer.delete();
    const first = await run("first");
    await brokenMounts(0);
    await storage.gluster.volume("stop", volumeOf(pv));
    const starting = run("second");
    await eventOn("second", "FailedMount", "Check that the volume is started");
    await eventOn(claim.metadata.name, "VolumeConditionAbnormal", "recovers by itself");
    await brokenMounts(1);

    await storage.gluster.volume("start", volumeOf(pv));
    const second = await starting;
    await first.shell("echo back > /data/note");
    expect(await second.shell("cat /data/note")).toBe("back");
    await brokenMounts(0);
    await second.delete();
  });

  test("a dead client is reported by pod, and after kubelet restarts a new pod gets a new mount", async () => {
    const stagings = () => box.mounts("/var/lib/kubelet/plugins/").filter((path) => path.endsWith("/globalmount"));
    await until("one staged volume", () => stagings().length === 1);
    await storage.gluster.killClient(stagings()[0]);
    const words = `on node worker is broken for pod ${rig.tenant}/first: the Gluster client has ended`;
    for (const name of ["first", claim.metadata.name]) await eventOn(name, "VolumeConditionAbnormal", words);
    await brokenMounts(1);
    await until("the dead staging mount to go", () => stagings().length === 0);

    await kubelet.restart();
    expect(await (await run(unique("successor"))).shell("cat /data/note")).toBe("back");
    await api.delete("Pod", `${rig.tenant}/first`);
    await brokenMounts(0);
  });

  describe("a second release, whose controllers are pods", () => {
    const namespace = "platform";
    const provisionerName = "example.org/platform";
    let heketi;
    const onRelease = (verb, ...args) =>
      helm([verb, "stowage", ...args, "-n", namespace, "--timeout=150s"], cluster.info);
    const podsOf = async (component) =>
      (await api.list("Pod", namespace, `labelSelector=app.kubernetes.io/component=${component}`)).filter(
        ({ metadata }) => !metadata.deletionTimestamp,
      );
    const doctorSays = () => box.shell(`cat /var/log/pods/${namespace}_stowage-doctor*/doctor/*.log`);
    const putKey = async (key) => {
      await api.delete("Secret", `${namespace}/key`);
      const metadata = { namespace, name: "key" };
      await api.create({ apiVersion: "v1", kind: "Secret", metadata, type: provisionerName, stringData: { key } });
    };
    beforeEach(({ onTestFailed }) =>
      onTestFailed(async () => {
        const warnings = await api.list("Event", namespace, "fieldSelector=type=Warning");
        console.error(
          warnings.map(({ message }) => message),
          await box.shell(`tail -n 30 /var/log/pods/${namespace}_*/*/*.log`),
        );
      }),
    );

    test(
      "is upgraded from the released chart with --wait while claims are made, and each gets one volume",
      { timeout: 400_000 },
      async () => {
        heketi = await startHeketi();
        cleanUps.push(() => heketi.stop());
        // No controller here lifts the taint that a new Node gets.
        await api.patch("Node", "worker", { spec: { taints: null } });
        const checkout = releasedCheckout(FORMAT_1);
        await addImage("released", { checkout, tools: [] });
        const released = {
          provisionerName,
          image: { repository: "localhost/stowage", tag: "released", pullPolicy: "Never" },
          node: { enabled: true },
          classes: { platform: { parameters: { resturl: await network.offer(heketi.url), restsecretname: "key" } } },
        };
        await onRelease("install", join(checkout, "chart"), "--create-namespace", "-f", newFile(released), "--wait");
        await putKey(heketi.key);
        const terms = { storageClassName: "platform" };
        const claims = [(await rig.provision(terms)).claim];

        const added = {
          commonLabels: { team: "storage" },
          image: { tag: "new" },
          serviceAccount: { name: "renamed" },
          networkPolicy: { enabled: true },
          node: { metricsPort: 9842 },
        };
        let isUpgrading = true;
        const claiming = async () => {
          for (; isUpgrading; await sleep(500)) claims.push(await rig.claim(terms));
        };
        const upgrading = onRelease("upgrade", CHART, "--reset-then-reuse-values", "-f", newFile(added), "--wait");
        await Promise.all([upgrading.finally(() => (isUpgrading = false)), claiming()]);

        const pvs = await Promise.all(claims.map((one) => rig.bound(one, SLOWLY)));
        expect(
          heketi
            .volumes()
            .map(({ id }) => id)
            .toSorted(),
        ).toEqual(pvs.map(volumeIdOf).toSorted());
        const pods = [...(await podsOf("controller")), ...(await podsOf("node"))];
        expect(pods.map(({ metadata, spec }) => [metadata.labels.team, spec.containers[0].image])).toEqual(
          Array(3).fill(["storage", "localhost/stowage:new"]),
        );
      },
    );

    test("passes helm test, and fails it with the cause when the key is wrong", async () => {
      await onRelease("test");
      expect(await doctorSays()).toContain("No problem found");
      await putKey("wrong");
      await expect(onRelease("test")).rejects.toThrow("stowage-doctor");
      expect(await doctorSays()).toMatch(/FAIL.*Heketi/);
    });

    test("loses only one replica at a time to a drain", async () => {
      const evict = ({ metadata: { name } }) =>
        api.request("POST", `/api/v1/namespaces/${namespace}/pods/${name}/eviction`, {
          apiVersion: "policy/v1",
          kind: "Eviction",
          metadata: { name },
        });
      await api.patch("Node", "worker", { spec: { unschedulable: true } });
      const [first, second] = await podsOf("controller");
      await until("the first eviction", () => evict(first));
      await expect(evict(second)).rejects.toThrow("disruption budget");
    });
  });
});
