import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { checkDetach, checkForceDetach } from "../../src/cluster/holders.ts";
import { decideAttachment } from "../../src/controllers/attach/decide.ts";
import { decideNode } from "../../src/controllers/failover/decide.ts";
import { recordAttachment } from "../../src/records/attachment.ts";
import { ATTACHMENT_FINALIZER } from "../../src/records/keys.ts";
import { OUT_OF_SERVICE, taintValueOf } from "../../src/records/node.ts";
import { cachedCluster, DRIVER } from "../support/cached-cluster.ts";

const volumeId = randomUUID();
const DELETING = { deletionTimestamp: "2026-01-01T00:00:00Z" };
const RECORDED = {
  finalizers: [ATTACHMENT_FINALIZER],
  annotations: recordAttachment({ backend: "ovirt", endpoint: "e", volumeId, machineId: "vm" }).annotations,
};

/** `taint` says who has declared the node out of service. */
function setUp({ ready = true, inUse = false, taint } = {}) {
  const { cluster, add } = cachedCluster();
  add("pvs", { name: "pv" }, { spec: { csi: { driver: DRIVER, volumeHandle: volumeId } } });
  const value = taint === "stowage" ? taintValueOf(cluster.names) : "nodeshutdown";
  const status = {
    conditions: [{ type: "Ready", status: ready ? "True" : "Unknown" }],
    volumesInUse: inUse ? [`kubernetes.io/csi/${DRIVER}^${volumeId}`] : [],
  };
  const taints = taint && [{ key: OUT_OF_SERVICE, value, effect: "NoExecute", timeAdded: new Date().toISOString() }];
  const node = add("nodes", { name: "node" }, { spec: { taints }, status });
  const addAttachment = (metadata, attached = true) => {
    const spec = { attacher: DRIVER, nodeName: "node", source: { persistentVolumeName: "pv" } };
    return add("attachments", { name: "attachment", ...metadata }, { spec, status: { attached } });
  };
  return { cluster, node, addAttachment };
}

test.each([
  ["up", {}, undefined],
  ["up", { inUse: true }, /still using it/],
  ["up", { ready: false }, /not Ready, so it may still be writing/],
  ["up", { ready: false, inUse: true, taint: "administrator" }, undefined],
  ["up", { ready: false, taint: "stowage" }, /not Ready, so it may still be writing/],
  ["busy", { taint: "administrator" }, /whose status is busy/],
  ["down", { ready: false, inUse: true }, undefined],
])("a disk on a VM that is %s, whose Node is %j, is kept for %s", (power, state, cause) => {
  const { cluster, node } = setUp(state);
  const failure = checkDetach(cluster, { id: "vm", name: "vm", power, status: power }, [node], { volumeId });
  expect(failure?.message).toEqual(cause && expect.stringMatching(cause));
});

test("a disk stays on a VM that is off while Kubernetes still wants it there", () => {
  const { cluster, node, addAttachment } = setUp();
  addAttachment(RECORDED);
  const machine = { id: "vm", name: "vm", power: "down", status: "down" };
  expect(checkDetach(cluster, machine, [node], { volumeId }).message).toMatch(/still wants it for node node/);
});

test.each([
  [checkDetach, "up", /running but has no Node/],
  [checkDetach, "down", undefined],
  [checkForceDetach, "up", /not a node of this cluster/],
  [checkForceDetach, "down", /not a node of this cluster/],
])("%o for a VM with no Node that is %s", (check, power, cause) => {
  const failure = check(setUp().cluster, { id: "vm", name: "vm", power, status: power }, [], { volumeId });
  expect(failure?.message).toEqual(cause && expect.stringMatching(cause));
});

test.each([
  ["is new", {}, {}, false, "attach"],
  ["is attached", {}, RECORDED, true, "nothing"],
  ["a legacy driver attached", {}, { finalizers: ["external-attacher/old"] }, true, "adopt"],
  ["is being deleted", {}, { ...RECORDED, ...DELETING }, true, "detach"],
  ["is being deleted before its attach has finished", {}, { ...RECORDED, ...DELETING }, false, "detach"],
  ["is being deleted while a pod wants it again", { inUse: true }, { ...RECORDED, ...DELETING }, true, "release"],
  ["a dead node still lists", { inUse: true, ready: false }, { ...RECORDED, ...DELETING }, true, "detach"],
])("an attachment that %s", (_, state, metadata, attached, step) => {
  const { cluster, addAttachment } = setUp(state);
  expect(decideAttachment(cluster, addAttachment(metadata, attached)).do).toBe(step);
});

test.each([
  [{}, true, "nothing"],
  [{ ready: false }, false, "nothing"],
  [{ ready: false }, true, "check-machine"],
  [{ ready: false, taint: "stowage" }, true, "nothing"],
  [{ taint: "stowage" }, true, "wait"],
  [{ taint: "stowage" }, false, "remove-taint"],
  [{ taint: "administrator" }, false, "nothing"],
])("fail-over for a Node that is %j, with a disk: %s", (state, hasDisk, step) => {
  const { cluster, node, addAttachment } = setUp(state);
  if (hasDisk) addAttachment(RECORDED);
  expect(decideNode(cluster, node).do).toBe(step);
});
