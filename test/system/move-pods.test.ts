// Only the first node is a VM of the engine, and only the second has the local volume.
import { afterAll, beforeAll, describe, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { move } from "../support/played-moves.ts";
import { cleanUp, REAL_IMAGE, startEngineCluster, startWriter } from "../support/real-moves.ts";
import { keyOf, unique } from "../support/rig.ts";
import { report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const ON_FIRST = { "kubernetes.io/hostname": "node-0" };

describe.skipIf(skipUnlessRoot).concurrent("with real kubelets", { timeout: 600_000 }, () => {
  const cleanUps = [];
  let boxes, kubelets, shared;
  afterAll(cleanUp(cleanUps));
  beforeAll(async () => {
    ({ rig: shared, boxes, kubelets } = await startEngineCluster(2, cleanUps, { env: { KEEP_DELETED_FOR: "1h" } }));
  });

  async function inNewNamespace() {
    const { metadata } = await shared.api.create({
      apiVersion: "v1",
      kind: "Namespace",
      metadata: { name: unique("tenant") },
    });
    await shared.when({ kind: "ServiceAccount", metadata: { namespace: metadata.name, name: "default" } }, () => true);
    return Object.assign(Object.create(shared), { tenant: metadata.name });
  }

  test("a StatefulSet moves between two nodes that share no storage, and loses no record", async ({ expect }) => {
    const rig = await inNewNamespace();
    const path = boxes[1].mkdir("local");
    await boxes[1].run("mount", "-t", "tmpfs", "none", path);
    await rig.api.create({
      apiVersion: "storage.k8s.io/v1",
      kind: "StorageClass",
      metadata: { name: "local" },
      provisioner: "kubernetes.io/no-provisioner",
      volumeBindingMode: "WaitForFirstConsumer",
    });
    const onSecond = { matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values: ["node-1"] }] };
    const spec = {
      storageClassName: "local",
      capacity: { storage: "2Gi" },
      accessModes: ["ReadWriteOnce"],
      local: { path },
      nodeAffinity: { required: { nodeSelectorTerms: [onSecond] } },
    };
    await rig.api.create({ apiVersion: "v1", kind: "PersistentVolume", metadata: { name: "local" }, spec });
    const preference = { matchExpressions: [{ ...onSecond.matchExpressions[0], operator: "NotIn" }] };
    const pod = {
      affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] } },
    };
    const writer = await startWriter(rig, boxes[0].mkdir("records"), { pod });
    expect(await writer.goesOn(expect)).toMatch(/ext|xfs/);

    const args = [keyOf(writer.claim), "--to", "local", ...REAL_IMAGE];
    const amount = async () => (await move(rig, ...args)).about("data").detail;
    await until("kubelet to have measured the volume", async () => /^\d+ MiB will be copied/.test(await amount()));
    expect((await move(rig, ...args, "--apply")).result).toMatchObject({ code: "moved" });
    expect(await writer.goesOn(expect)).toBe("tmpfs");
    expect((await rig.api.get("Pod", `${rig.tenant}/db-0`)).spec.nodeName).toBe("node-1");

    const { result } = await move(rig, keyOf(writer.claim), "--rollback", "--node", "node-0", "--apply");
    expect(result).toMatchObject({
      code: "undone",
      detail: expect.stringMatching(/has written since the move.*records/),
    });
    expect(await writer.goesOn(expect)).toBe("tmpfs");
  });

  test("a raw volume moves, and goes back", async ({ expect }) => {
    const rig = await inNewNamespace();
    const claim = await rig.claim({ namespace: rig.tenant, volumeMode: "Block" });
    const pv = await rig.bound(claim);
    async function inPod(script) {
      const pod = await kubelets[0].runPod(`${rig.tenant}/${unique("pod")}`, {
        volumes: [{ name: "data", persistentVolumeClaim: { claimName: claim.metadata.name } }],
        container: { volumeDevices: [{ name: "data", devicePath: "/raw" }] },
      });
      return pod.shell(script).finally(pod.delete);
    }
    await inPod("echo near the end | dd of=/raw bs=1M seek=1023 conv=fsync");
    const args = [keyOf(claim), "--to", "other", "--node", "node-0", ...REAL_IMAGE, "--apply"];
    expect((await move(rig, ...args, "--size", "512Mi")).problems).toMatchObject([{ code: "data" }]);
    expect((await move(rig, ...args)).result).toMatchObject({ code: "moved" });
    expect(await inPod("dd if=/raw bs=1M skip=1023 | head -n 1")).toBe("near the end");
    expect((await move(rig, keyOf(claim), "--rollback", "--node", "node-0", "--apply")).result).toMatchObject({
      code: "rolled-back",
    });
    expect(keyOf(await rig.bound(claim))).toBe(keyOf(pv));
  });

  test("a deleted namespace comes back with its data", async ({ expect }) => {
    const rig = await inNewNamespace();
    const writer = await startWriter(rig, boxes[0].mkdir("undeleted"), { pod: { nodeSelector: ON_FIRST } });
    await writer.goesOn(expect);
    const pv = await rig.bound(writer.claim);
    const namespace = { kind: "Namespace", metadata: { name: rig.tenant } };
    await rig.delete(namespace);
    await rig.gone(namespace, { timeout: 120_000 });
    await rig.event(pv, "VolumeKept");

    expect((await report(rig, ["undelete", "--all", "-n", rig.tenant, "--apply"])).withCode("undeleted")).toHaveLength(
      1,
    );
    await rig.api.create(writer.object);
    await writer.goesOn(expect);
  });
});
