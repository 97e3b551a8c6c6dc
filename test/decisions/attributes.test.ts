import { describe, expect, test } from "vitest";
import { decideGroup } from "../../src/controllers/group-snapshots/decide.ts";
import { decideModification } from "../../src/controllers/modify/decide.ts";
import { decideClaim, decideReserved } from "../../src/controllers/provision/decide.ts";
import { decideContent } from "../../src/controllers/snapshot/decide.ts";
import { recordModification } from "../../src/records/attributes.ts";
import { CONTENT_FINALIZER, GROUP_CONTENT_FINALIZER, KUBERNETES_KEYS } from "../../src/records/keys.ts";
import { recordAnnotations } from "../../src/records/pv.ts";
import { cachedCluster, DRIVER, PROVISIONER } from "../support/cached-cluster.ts";

const UID = "11111111-2222-4333-8444-555555555555";
const CLAIM = { namespace: "shop", name: "data", uid: UID };
const CLASSES = {
  gold: { diskProfileName: "gold" },
  silver: { " DISKPROFILENAME": ' "silver"\n' },
  ssd: { type: "ssd" },
  mirrored: { storagePolicyName: "Mirrored" },
  thin: { diskProfileName: "gold", thinProvisioning: "true" },
  blank: { diskProfileName: "" },
  torn: { diskProfileName: "a", diskprofilename: "b" },
};

/** `api` is what is known of the API of VolumeAttributesClasses. */
function setUp(api = { isServed: true }) {
  const { cluster, add } = cachedCluster();
  Object.assign(cluster, { attributesApi: api });
  for (const [name, parameters] of Object.entries(CLASSES))
    add("attributesClasses", { name }, { driverName: DRIVER, parameters });
  add("attributesClasses", { name: "theirs" }, { driverName: "other.test", parameters: CLASSES.gold });
  return { cluster, add };
}

describe("a new claim", () => {
  function decide(parameters, volumeAttributesClassName, api?) {
    const { cluster, add } = setUp(api);
    add("classes", { name: "fast" }, { provisioner: PROVISIONER, parameters });
    const spec = { storageClassName: "fast", accessModes: ["ReadWriteOnce"], volumeAttributesClassName };
    const annotations = { [KUBERNETES_KEYS.provisioner]: PROVISIONER };
    return decideClaim(cluster, add("claims", { ...CLAIM, annotations }, { spec }));
  }
  const OVIRT = { storageDomainName: "nfs", diskProfileName: "tin" };

  test.each([
    [OVIRT, "silver", { domain: "nfs", profile: "silver" }],
    [{ type: "hdd", availability: "az2" }, "ssd", { type: "ssd", zone: "az2" }],
    [{ datastore: "fast" }, "mirrored", { datastore: "fast", policy: "Mirrored" }],
  ])("of a class with %j and the attributes %s is made with %j", (parameters, name, settings) => {
    expect(decide(parameters, name)).toMatchObject({ do: "create", config: { settings } });
  });

  test.each([
    [{ resturl: "http://heketi.test" }, "gold", /not supported by the heketi-block back end/],
    [{ backend: "heketi-file", resturl: "http://heketi.test" }, "gold", /not supported by the heketi-file back end/],
    [OVIRT, "missing", /VolumeAttributesClass missing does not exist/],
    [OVIRT, "theirs", /is for driver other\.test.*must be example\.org\.stowage/],
    [OVIRT, "ssd", /sets "type", which the ovirt back end cannot change.*only diskProfileName/],
    [OVIRT, "thin", /sets "thinProvisioning"/],
    [OVIRT, "blank", /leaves diskProfileName empty/],
    [OVIRT, "torn", /^VolumeAttributesClass torn: .*disagree.*Keep one of them\. A VolumeAttributesClass cannot/],
  ])("of a class with %j is refused the attributes %s", (parameters, name, words) => {
    expect(decide(parameters, name).failure.explanation).toMatch(words);
  });

  test("is told if a PV that is reserved for it has other attributes, since Kubernetes would never bind the two", () => {
    const { cluster, add } = setUp();
    const terms = { accessModes: ["ReadWriteOnce"], volumeAttributesClassName: "gold" };
    add("pvs", { name: "kept" }, { spec: { ...terms, claimRef: CLAIM } });
    const stepFor = (spec) => decideReserved(cluster, add("claims", CLAIM, { spec: { ...terms, ...spec } }));
    expect(stepFor({}).do).toBe("wait");
    expect(stepFor({ volumeAttributesClassName: "" }).failure.message).toContain('volumeAttributesClassName "gold"');
  });

  test("waits for that API only if it names a class", () => {
    const stepsWith = (api) => [undefined, "gold"].map((name) => decide(OVIRT, name, api).do);
    expect(stepsWith({ isLoading: true })).toEqual(["create", "wait"]);
    expect(stepsWith({ isServed: false })).toEqual(["create", "refuse"]);
  });
});

describe("a bound claim", () => {
  function decide({ wanted, current, target, onPV = current, inDoubt, backend = "ovirt", source, annotations }) {
    const { cluster, add } = setUp();
    annotations ??= {
      [KUBERNETES_KEYS.provisionedBy]: PROVISIONER,
      ...recordAnnotations({ backend, endpoint: "e", id: UID, name: "v", location: "l" }),
      ...(inDoubt && recordModification(inDoubt, { deadline: 1 }).annotations),
    };
    source ??= { csi: { driver: DRIVER, volumeHandle: UID } };
    add("pvs", { name: "pv", annotations }, { spec: { ...source, claimRef: CLAIM, volumeAttributesClassName: onPV } });
    const modifyVolumeStatus = target && { status: "InProgress", targetVolumeAttributesClassName: target };
    const status = { phase: "Bound", currentVolumeAttributesClassName: current, modifyVolumeStatus };
    const spec = { volumeName: "pv", volumeAttributesClassName: wanted };
    return decideModification(cluster, add("claims", CLAIM, { spec, status }));
  }

  test.each([
    [{}, "nothing", undefined],
    [{ wanted: "gold", current: "gold" }, "nothing", undefined],
    [{ current: "gold" }, "nothing", undefined],
    [{ wanted: "gold" }, "modify", "gold"],
    [{ wanted: "silver", current: "gold" }, "modify", "silver"],
    [{ wanted: "silver", target: "gold" }, "modify", "silver"],
    [{ wanted: "gold", annotations: {} }, "locate", "gold"],
    [{ wanted: "missing" }, "refuse", "missing"],
    // A change that is in doubt is finished first, whatever the claim says by now.
    [{ wanted: "silver", target: "gold", inDoubt: "gold" }, "modify", "gold"],
    [{ wanted: "silver", current: "silver", target: "gold", inDoubt: "gold" }, "modify", "gold"],
    [{ target: "gold", inDoubt: "gold" }, "modify", "gold"],
    [{ wanted: "silver", current: "silver", target: "missing", inDoubt: "missing" }, "modify", "silver"],
    // The PV is written before the claim.
    [{ wanted: "gold", target: "gold", onPV: "gold" }, "report", "gold"],
    [{ wanted: "silver", target: "gold", onPV: "gold" }, "report", "gold"],
    [{ target: "gold", onPV: "gold" }, "report", "gold"],
    [{ wanted: "gold", current: "gold", target: "ssd" }, "report", "gold"],
    [{ target: "ssd" }, "cancel", undefined],
  ])("with %j: %s %s", (fields, step, target) => {
    const { do: taken, target: named } = decide(fields);
    expect([taken, named]).toEqual([step, target]);
  });

  test.each([
    [{ backend: "heketi-block", source: { iscsi: { iqn: "iqn.2016-12.test:a", lun: 0 } } }, /by the heketi-block/],
    [{ backend: "cinder", source: { cinder: { volumeID: UID } } }, /is no CSI PV/],
    [{ annotations: { [KUBERNETES_KEYS.provisionedBy]: "other.test" } }, /not provisioned under our name/],
  ])("whose PV has %j is infeasible", (fields, message) => {
    const failure = { code: "InvalidInput", message: expect.stringMatching(message) };
    expect(decide({ wanted: "gold", ...fields })).toMatchObject({ do: "refuse", failure });
  });
});

const GOING = { deletionTimestamp: "2026-01-01T00:00:00Z" };

describe("a group snapshot's content", () => {
  const going = { ...GOING, finalizers: [GROUP_CONTENT_FINALIZER] };
  const taken = { volumeGroupSnapshotHandle: "g", readyToUse: true };
  test.each([
    ["is new", {}, {}, {}, "refuse"],
    ["is another driver's", {}, { driver: "other.test" }, {}, "nothing"],
    ["is pre-provisioned", {}, { source: { groupSnapshotHandles: {} } }, {}, "refuse"],
    ["was taken by the driver before us", {}, {}, taken, "nothing"],
    ["was refused and is deleted", going, {}, {}, "release"],
    ["was taken and is deleted", going, {}, taken, "refuse"],
    ["was taken and is retained", going, { deletionPolicy: "Retain" }, taken, "release"],
  ])("that %s", (_, metadata, spec, status, step) => {
    const { cluster, add } = cachedCluster();
    const fields = { spec: { driver: DRIVER, deletionPolicy: "Delete", ...spec }, status };
    expect(decideGroup(cluster, add("groupContents", { name: "g", ...metadata }, fields)).do).toBe(step);
  });
});

describe("a member of a group snapshot", () => {
  const MEMBER = { [KUBERNETES_KEYS.groupHandle]: "g" };
  const spec = {
    driver: DRIVER,
    deletionPolicy: "Delete",
    source: { volumeHandle: UID },
    volumeSnapshotRef: { namespace: "shop", name: "s", uid: UID },
  };

  test.each([
    [{}, "create"],
    [MEMBER, "nothing"],
  ])("is not taken singly: %j", (annotations, step) => {
    const { cluster, add } = cachedCluster();
    add("pvs", { name: "pv" }, { spec: { csi: { driver: DRIVER, volumeHandle: UID }, claimRef: CLAIM } });
    add("claims", CLAIM, { spec: { volumeName: "pv" } });
    add("snapshots", spec.volumeSnapshotRef, { spec: { source: { persistentVolumeClaimName: CLAIM.name } } });
    expect(decideContent(cluster, add("contents", { name: "c", annotations }, { spec })).do).toBe(step);
  });

  test("is not destroyed singly, even through another content", () => {
    const { cluster, add } = cachedCluster();
    const addGoing = (name, status) => {
      const annotations = { [KUBERNETES_KEYS.beingDeleted]: "yes" };
      const metadata = { name, ...GOING, finalizers: [CONTENT_FINALIZER], annotations };
      return add("contents", metadata, { spec, status: { snapshotHandle: UID, ...status } });
    };
    const alone = addGoing("a");
    expect(decideContent(cluster, alone).do).toBe("delete");
    const member = addGoing("b", { volumeGroupSnapshotHandle: "g" });
    expect([alone, member].map((content) => decideContent(cluster, content).do)).toEqual(["release", "release"]);
  });
});
