import { describe, expect, test } from "vitest";
import { backendRefOf } from "../../src/cluster/endpoints.ts";
import { decideClaim } from "../../src/controllers/provision/decide.ts";
import { decideExpansion } from "../../src/controllers/resize/decide.ts";
import { intentText } from "../../src/records/claim.ts";
import { intentKey, KEYS, KUBERNETES_KEYS } from "../../src/records/keys.ts";
import { recordAnnotations } from "../../src/records/pv.ts";
import { cachedCluster, DRIVER, PROVISIONER } from "../support/cached-cluster.ts";

const UID = "11111111-2222-4333-8444-555555555555";
const OWN_PV = `pvc-${UID}`;
const PARAMETERS = {
  ovirt: { storageDomainName: "nfs", secretName: "credentials", secretNamespace: "storage" },
  "heketi-block": { resturl: "http://heketi.test" },
  "heketi-file": { backend: "heketi-file", resturl: "http://heketi.test" },
};
const SOURCES = {
  ovirt: { csi: { driver: DRIVER, volumeHandle: UID } },
  "heketi-block": { iscsi: { iqn: "iqn.2016-12.test:a", lun: 0 } },
  "heketi-file": { csi: { driver: DRIVER, volumeHandle: UID, volumeAttributes: { volume: "v", servers: "s" } } },
};

function setUp(backend = "ovirt", ofClass = {}) {
  const { cluster, add } = cachedCluster();
  const fields = { provisioner: PROVISIONER, parameters: PARAMETERS[backend], ...ofClass };
  const storageClass = add("classes", { name: "fast" }, fields);
  const addClaim = ({ spec, status, annotations, ...metadata } = {}) =>
    add(
      "claims",
      {
        namespace: "shop",
        name: "data",
        uid: UID,
        annotations: { [KUBERNETES_KEYS.provisioner]: PROVISIONER, ...annotations },
        ...metadata,
      },
      {
        spec: {
          storageClassName: "fast",
          accessModes: ["ReadWriteOnce"],
          resources: { requests: { storage: "2Gi" } },
          ...spec,
        },
        status,
      },
    );
  const addPV = ({ name = OWN_PV, size = "2Gi", uid = UID, annotations } = {}) => {
    const record = recordAnnotations({ backend, endpoint: "e", id: UID, name: "v", location: "l" });
    const spec = {
      ...SOURCES[backend],
      capacity: { storage: size },
      accessModes: ["ReadWriteOnce"],
      claimRef: { namespace: "shop", name: "data", uid },
    };
    const ours = { [KUBERNETES_KEYS.provisionedBy]: PROVISIONER, ...record };
    return add("pvs", { name, annotations: annotations ?? ours }, { spec });
  };
  const intent = () => ({
    [intentKey(cluster.names)]: intentText({ attempt: 1, ...backendRefOf(storageClass.config), deadline: 1 }),
  });
  return { cluster, add, addClaim, addPV, intent };
}

describe("a claim with no intent", () => {
  test.each([
    ["is assigned", {}, "create"],
    ["is being deleted", { deletionTimestamp: "2026-01-01T00:00:00Z" }, "nothing"],
    ["names a PV", { spec: { volumeName: "other" } }, "nothing"],
    ["names no class", { spec: { storageClassName: "" } }, "nothing"],
    ["has yet to be assigned", { annotations: { [KUBERNETES_KEYS.provisioner]: "" } }, "wait"],
    ["is for a volume populator", { spec: { dataSourceRef: { apiGroup: "a.test", kind: "A", name: "a" } } }, "wait"],
    ["is for a node that has gone", { annotations: { [KUBERNETES_KEYS.selectedNode]: "gone" } }, "reschedule"],
  ])("that %s", (_, fields, step) => {
    const { cluster, addClaim } = setUp();
    expect(decideClaim(cluster, addClaim(fields)).do).toBe(step);
  });

  test.each([
    ["ovirt", { storageClassName: "missing" }, /StorageClass missing does not exist/],
    ["ovirt", { selector: { matchLabels: { a: "b" } } }, /with a selector can only bind to an existing PV/],
    ["ovirt", { accessModes: ["ReadWriteMany"] }, /ReadWriteMany is not supported by the ovirt/],
    ["ovirt", { dataSource: { kind: "PersistentVolumeClaim", name: "gone" } }, /source claim shop\/gone does not/],
    ["ovirt", { accessModes: ["ReadOnlyMany"] }, /empty one could never be formatted/],
    ["ovirt", { accessModes: ["ReadOnlyMany", "ReadWriteOnce"] }, /several nodes write/],
    ["heketi-block", { accessModes: ["ReadOnlyMany"] }, /could never be formatted/],
    ["heketi-block", { accessModes: ["ReadOnlyMany", "ReadWriteOnce"] }, /several nodes write/],
    ["heketi-file", { volumeMode: "Block" }, /volumeMode Block is not supported/],
  ])("on %s is refused %j", (backend, spec, cause) => {
    const { cluster, addClaim } = setUp(backend);
    expect(decideClaim(cluster, addClaim({ spec })).failure.message).toMatch(cause);
  });

  test("waits for a pod if its class says so", () => {
    const { cluster, addClaim } = setUp("ovirt", { volumeBindingMode: "WaitForFirstConsumer" });
    expect(decideClaim(cluster, addClaim())).toMatchObject({ do: "wait", why: expect.stringContaining("no pod") });
  });

  test("gets a resync if its class came after it", () => {
    const { cluster, add, addClaim } = setUp();
    const claim = addClaim({ annotations: { [KUBERNETES_KEYS.provisioner]: "" }, spec: { storageClassName: "late" } });
    add("classes", { name: "late" }, { provisioner: PROVISIONER, parameters: PARAMETERS.ovirt });
    expect(decideClaim(cluster, claim).do).toBe("trigger-resync");
  });

  test.each([
    ["fits it", "2Gi", "wait"],
    ["is too small", "1Gi", "refuse"],
  ])("gets no new volume while a PV is reserved for it that %s", (_, size, step) => {
    const { cluster, addClaim, addPV } = setUp();
    addPV({ name: "restored", size, annotations: {} });
    expect(decideClaim(cluster, addClaim()).do).toBe(step);
  });
});

describe("a claim with an intent", () => {
  const DELETING = { deletionTimestamp: "2026-01-01T00:00:00Z" };
  test.each([
    ["in doubt", {}, false, "settle"],
    ["in doubt, being deleted", DELETING, false, "settle"],
    ["in doubt, bound elsewhere", { spec: { volumeName: "other" } }, false, "settle"],
    ["known to have made nothing", {}, true, "create"],
    ["known to have made nothing, being deleted", DELETING, true, "release"],
    ["whose PV was removed by force", { spec: { volumeName: OWN_PV } }, false, "release"],
  ])("%s", (_, fields, isProvenAbsent, step) => {
    const { cluster, addClaim, intent } = setUp();
    expect(decideClaim(cluster, addClaim({ ...fields, annotations: intent() }), isProvenAbsent).do).toBe(step);
  });

  test.each([
    ["Pending", "wait"],
    ["Bound", "release"],
  ])("and its PV, in phase %s", (phase, step) => {
    const { cluster, addClaim, addPV, intent } = setUp();
    addPV();
    expect(decideClaim(cluster, addClaim({ annotations: intent(), status: { phase } })).do).toBe(step);
  });

  test("that names an endpoint which its class never has is settled at the class's own", () => {
    const { cluster, addClaim } = setUp();
    const forged = intentText({ attempt: 1, backend: "cinder", endpoint: "elsewhere", deadline: 1 });
    const step = decideClaim(cluster, addClaim({ annotations: { [intentKey(cluster.names)]: forged } }));
    expect(step).toEqual({ do: "settle", backendRef: backendRefOf(cluster.classes.get("fast").config) });
  });
});

describe("a bound claim that asks for 2Gi and has 1Gi", () => {
  const decide = (backend, size, annotations) => {
    const { cluster, addClaim, addPV } = setUp(backend);
    addPV({ size });
    const status = { phase: "Bound", capacity: { storage: "1Gi" } };
    return decideExpansion(cluster, addClaim({ annotations, spec: { volumeName: OWN_PV }, status }));
  };

  test.each(Object.keys(SOURCES))("grows on %s", (backend) => {
    expect(decide(backend, "1Gi")).toMatchObject({ do: "grow", bytes: 2 ** 31 });
  });

  test.each([
    ["ovirt", {}, "node-expansion-pending", /Kubelet finishes/],
    ["ovirt", { [KEYS.grownTo]: "2Gi" }, "node-expansion-pending", /Kubelet finishes/],
    ["heketi-block", {}, "node-expansion-pending", /iscsiadm.*annotate --overwrite pvc data \S+=2Gi/],
    ["heketi-block", { [KEYS.grownTo]: "1Gi" }, "node-expansion-pending", /iscsiadm/],
    ["heketi-block", { [KEYS.grownTo]: "2Gi" }, "report", /^$/],
    ["heketi-file", {}, "report", /^$/],
  ])("on %s with %j, once its PV has grown", (backend, annotations, step, words) => {
    const { do: next, message = "" } = decide(backend, "2Gi", annotations);
    expect([next, message]).toEqual([step, expect.stringMatching(words)]);
  });
});
