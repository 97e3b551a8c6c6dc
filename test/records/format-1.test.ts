// What format 1 stores, spelt out. Every later release must read all of it, so no expectation here may change.
import { expect, test } from "vitest";
import { deriveNames, ownerTag } from "../../src/config/names.ts";
import { readAttachment, recordAttachment } from "../../src/records/attachment.ts";
import { intentText, readClaim } from "../../src/records/claim.ts";
import { endpointKey, readAllowlist } from "../../src/records/allowlist.ts";
import { buildPV } from "../../src/records/new-pv.ts";
import { readPV, recordExpansion } from "../../src/records/pv.ts";

const names = deriveNames("gluster.org/glusterblock");
const metadata = { name: "object", uid: "uid", resourceVersion: "1" };
const endpoint = { url: "http://heketi:8080", user: "admin", secret: { namespace: "storage", name: "heketi" } };
const ENDPOINT_KEY = "108cf3303835";
const ID = "45150b725e6da1069b72f02a30471b79";

test("names, tags and keys derive as they always have", () => {
  expect(names).toEqual({
    provisioner: "gluster.org/glusterblock",
    hash: "2decf19b87f80247",
    lease: "stowage-gluster-org-glusterblock-2decf19b87f80247",
    allowlist: "stowage-endpoints-2decf19b87f80247",
    legacyLock: "gluster.org-glusterblock",
    csiDriver: "gluster.org.glusterblock",
  });
  expect(ownerTag("11111111-2222-3333-4444-555555555555", names.provisioner)).toBe("297abb89");
  expect(endpointKey(endpoint)).toBe(ENDPOINT_KEY);
});

test("a claim's intent", () => {
  const intent = { attempt: 2, backend: "heketi-file", endpoint: ENDPOINT_KEY, deadline: 1798200000000, gid: 2000 };
  const text = `{"format":1,"attempt":2,"backend":"heketi-file","endpoint":"${ENDPOINT_KEY}","deadline":1798200000000,"gid":2000}`;
  const key = "stowage.internal/intent-2decf19b87f80247";
  const claim = readClaim(
    { metadata: { ...metadata, finalizers: [key], annotations: { [key]: text } } },
    { names, backendTypes: [] },
  );
  expect(claim.intent.parsed).toMatchObject(intent);
  expect(intentText(intent)).toBe(text);
});

test("a PV, its CHAP Secret's name and its expansion", () => {
  const record = { backend: "heketi-block", endpoint: ENDPOINT_KEY, id: ID, name: "blockvol_a_b", location: "cluster" };
  const stored = {
    finalizers: ["stowage.internal/volume"],
    annotations: {
      "pv.kubernetes.io/provisioned-by": "gluster.org/glusterblock",
      "stowage.internal/format": "1",
      "stowage.internal/backend": "heketi-block",
      "stowage.internal/endpoint": ENDPOINT_KEY,
      "stowage.internal/volume-id": ID,
      "stowage.internal/volume-name": "blockvol_a_b",
      "stowage.internal/location": "cluster",
    },
  };
  const access = { kind: "iscsi", portals: ["a"], iqn: "iqn", lun: 0, chap: { username: "u", password: "p" } };
  const written = buildPV(
    names,
    "storage",
    { ...record, bytes: 1, access },
    { ...record, name: "pv", accessModes: [] },
  );
  expect(written.metadata).toEqual({ name: "pv", ...stored });
  expect(written.spec.iscsi.secretRef).toEqual({ namespace: "storage", name: `stowage-chap-${ID}` });

  const expansion = '{"format":1,"bytes":2147483648,"deadline":1798200000000}';
  const annotations = { ...stored.annotations, "stowage.internal/expansion": expansion };
  expect(
    readPV({ metadata: { ...metadata, ...stored, annotations } }, { names, backendTypes: [] }).details,
  ).toMatchObject({
    ours: true,
    record,
    finalizers: stored.finalizers,
    expansion: { bytes: 2 ** 31, deadline: 1798200000000 },
  });
  expect(recordExpansion(2 ** 31, { deadline: 1798200000000 }).annotations).toEqual({
    "stowage.internal/expansion": expansion,
  });
});

test("an attachment's record", () => {
  const record = { backend: "ovirt", endpoint: ENDPOINT_KEY, volumeId: "disk", machineId: "vm" };
  const key = "stowage.internal/attachment";
  const annotations = {
    [key]: `{"format":1,"backend":"ovirt","endpoint":"${ENDPOINT_KEY}","volumeId":"disk","machineId":"vm"}`,
  };
  const raw = { metadata: { ...metadata, finalizers: [key], annotations }, spec: { source: {} } };
  expect(readAttachment(raw)).toMatchObject({ record, finalizers: [key] });
  expect(recordAttachment(record)).toEqual({ finalizers: [key], annotations });
});

test("an allowlist entry", () => {
  const text = `{"url":"http://heketi:8080","user":"admin","secret":{"namespace":"storage","name":"heketi"},"classes":["gold:heketi-block"],"revoked":true}`;
  const { entries } = readAllowlist({ metadata, data: { [ENDPOINT_KEY]: text } });
  expect(entries.get(ENDPOINT_KEY)).toEqual({ ...endpoint, classes: ["gold:heketi-block"], revoked: true });
});
