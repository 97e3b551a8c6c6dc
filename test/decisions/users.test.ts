import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { allowlistAdditions } from "../../src/cluster/allowlist-writer.ts";
import { backendRefOf } from "../../src/cluster/endpoints.ts";
import { isUsed, usersOf } from "../../src/cluster/users.ts";
import { decideContent } from "../../src/controllers/snapshot/decide.ts";
import { decideVolume } from "../../src/controllers/volume/decide.ts";
import { CONTENT_FINALIZER, KUBERNETES_KEYS, VOLUME_FINALIZER } from "../../src/records/keys.ts";
import { recordAnnotations } from "../../src/records/pv.ts";
import { cachedCluster, DRIVER, PROVISIONER } from "../support/cached-cluster.ts";

const [ID, OTHER] = [randomUUID(), randomUUID()];
const PATH = "[shared] kubevols/old.vmdk";
const DELETING = { deletionTimestamp: "2026-01-01T00:00:00Z" };

function addPV(add, { name = "pv", backend = "ovirt", id = ID, handle = id, annotations } = {}) {
  const record = recordAnnotations({ backend, endpoint: "e", id, name, location: "l" });
  return add(
    "pvs",
    {
      name,
      finalizers: [VOLUME_FINALIZER],
      annotations: { [KUBERNETES_KEYS.provisionedBy]: PROVISIONER, ...record, ...annotations },
    },
    {
      spec: {
        csi: { driver: DRIVER, volumeHandle: handle },
        persistentVolumeReclaimPolicy: "Delete",
        claimRef: { namespace: "shop", name, uid: "gone" },
      },
      status: { phase: "Released" },
    },
  );
}

function addContent(add, name, { isReleased = true, policy = "Delete", ...metadata } = {}) {
  const annotations = isReleased ? { [KUBERNETES_KEYS.beingDeleted]: "yes" } : {};
  const volumeSnapshotRef = { namespace: "shop", name, uid: name };
  const spec = { driver: DRIVER, deletionPolicy: policy, source: { snapshotHandle: ID }, volumeSnapshotRef };
  return add("contents", { name, annotations, finalizers: [CONTENT_FINALIZER], ...DELETING, ...metadata }, { spec });
}

const addNode = (add, ready, listed) =>
  add(
    "nodes",
    { name: "node" },
    {
      status: {
        conditions: [{ type: "Ready", status: ready }],
        volumesInUse: listed && [`kubernetes.io/csi/${DRIVER}^${listed}`],
      },
    },
  );
const addAttachment = (add, pv, status) =>
  add(
    "attachments",
    { name: "attachment", ...DELETING },
    {
      spec: { attacher: DRIVER, nodeName: "node", source: { persistentVolumeName: pv } },
      status,
    },
  );

test("a PV that knows a disk by two names links the users of each", () => {
  const { cluster, add } = cachedCluster();
  const annotations = { "stowage.internal/volume-aliases": JSON.stringify([ID]) };
  addPV(add, { name: "by-path", backend: "vsphere", id: PATH, annotations });
  addPV(add, { name: "by-id", backend: "vsphere" });
  addNode(add, "True", PATH);
  addAttachment(add, "by-path");
  for (const reference of [ID, PATH]) {
    const { pvs, nodes, attachments } = usersOf(cluster, { references: [reference] });
    expect([pvs.length, nodes.length, attachments.length]).toEqual([2, 1, 1]);
  }
  expect(isUsed(usersOf(cluster, { references: [OTHER] }))).toBe(false);
});

test.each(["ovirt", "cinder", "vsphere"])(
  "a PV of %s with an edited handle uses only the disk that it mounts",
  (backend) => {
    const { cluster, add } = cachedCluster();
    const original = addPV(add, { backend });
    const restored = addPV(add, { name: "restored", backend, handle: OTHER });
    expect(decideVolume(cluster, original).do).toBe("delete");
    expect(decideVolume(cluster, restored)).toMatchObject({ do: "adopt", legacy: { backend, id: OTHER } });
  },
);

test.each([
  ["is still bound, and sorts first", "a", { isReleased: false }, "release"],
  ["is still bound, and sorts last", "z", { isReleased: false }, "release"],
  ["is retained", "z", { policy: "Retain" }, "release"],
  ["is going too, and sorts first", "a", {}, "release"],
  ["is going too, and sorts last", "z", {}, "delete"],
  ["has already let go", "a", { finalizers: ["example.com/other"] }, "delete"],
])("a snapshot's content goes while another that %s", (_, name, fields, step) => {
  const { cluster, add } = cachedCluster();
  addContent(add, name, fields);
  expect(decideContent(cluster, addContent(add, "m")).do).toBe(step);
});

test("a disk that is both a snapshot and a PV's volume is destroyed by neither", () => {
  const { cluster, add } = cachedCluster();
  const [pv, content] = [addPV(add), addContent(add, "monday")];
  expect(decideContent(cluster, content).failure.message).toMatch(/PV pv uses snapshot/);
  expect(decideVolume(cluster, pv).failure.message).toMatch(/is the snapshot of VolumeSnapshotContent monday/);
});

test.each([
  ["a detach that shows no fault", "True", undefined, true],
  ["a detach that has failed", "True", { detachError: { message: "no" } }, false],
  ["a node that is not Ready", "False", undefined, false],
])("a delete that waits for %s", (_, ready, status, isRoutine) => {
  const { cluster, add } = cachedCluster();
  addNode(add, ready);
  addAttachment(add, "pv", status);
  expect(decideVolume(cluster, addPV(add))).toMatchObject({ do: "refuse", isRoutine });
});

test("the allowlist forgets old classes that nothing names", () => {
  const { cluster, add } = cachedCluster();
  const parameters = { storageDomainName: "nfs", secretName: "credentials", secretNamespace: "storage" };
  const { endpoint } = backendRefOf(add("classes", { name: "new" }, { provisioner: PROVISIONER, parameters }).config);
  const gone = Array.from({ length: 60 }, (_, index) => `class-${index}:ovirt`);
  const data = { [endpoint]: JSON.stringify({ classes: ["only:cinder", ...gone] }) };
  add("allowlists", { namespace: "storage", name: cluster.names.allowlist }, { data });
  add("claims", { namespace: "shop", name: "data" }, { spec: { storageClassName: "class-0" } });
  expect(allowlistAdditions(cluster).get(endpoint).classes).toEqual([
    "only:cinder",
    gone[0],
    ...gone.slice(9),
    "new:ovirt",
  ]);
});
