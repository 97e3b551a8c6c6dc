import { describe, expect, test } from "vitest";
import { Parameters } from "../../src/backends/shared/parameters.ts";
import { parseClass } from "../../src/backends/class-config.ts";
import { createBackendTypes } from "../../src/backends/table.ts";
import { failureOf } from "./calls.ts";

const backendTypes = createBackendTypes({ observe() {} });
const read = (parameters) => parseClass(backendTypes, parameters, "storage");
const BLOCK = { resturl: "http://heketi:8080" };
const FILE = { ...BLOCK, backend: "heketi-file" };

describe("parameters", () => {
  test("ignore case, quotes and white space, and count an empty value as absent", () => {
    const parameters = new Parameters({ " HaCount": ' "3"\n', On: "Yes", mode: "FAST", secret: "Key", none: '""' });
    expect(parameters.integer("hacount", 1, 3)).toBe(3);
    expect(parameters.boolean("on")).toBe(true);
    expect(parameters.choice("mode", ["slow", "fast"])).toBe("fast");
    expect(parameters.objectName("secret")).toBe("key");
    expect(parameters.text("none")).toBeUndefined();
  });

  test("may repeat under an alias only with the same value", () => {
    expect(new Parameters({ a: "1", b: "1" }).text(["a", "b"])).toBe("1");
    expect(() => new Parameters({ a: "1", b: "2" }).text(["a", "b"])).toThrow(/a and b .* disagree/);
  });

  test.each(["0", "4", "1.5", "-1", "1e0", "0x1", "three"])("refuse %s as a number from 1 to 3", (n) => {
    expect(() => new Parameters({ n }).integer("n", 1, 3)).toThrow(`parameter n is "${n}"`);
  });
});

describe("a Heketi class", () => {
  test("is for block volumes unless it says otherwise, with the contract's defaults", () => {
    expect(read({ RestURL: "HTTP://Heketi:80//api/", restSecretName: "key" })).toMatchObject({
      backendType: { name: "heketi-block" },
      endpoint: { url: "http://heketi/api", user: "admin", secret: { namespace: "storage", name: "key" } },
      fsType: "xfs",
      settings: { hacount: 3, chap: true, prefix: "blockvol", clusters: [] },
    });
  });

  test("for file volumes has the removed plugin's defaults, as far as Heketi takes them", () => {
    const profile = read({ ...FILE, customepnameprefix: "x", clusterid: "AB, cd," });
    expect(profile).toMatchObject({
      gidRange: { min: 2000, max: 2 ** 31 - 2 },
      settings: { prefix: "vol", clusters: ["ab", "cd"], durability: { replicate: { replica: 3 } } },
    });
    expect(profile.endpoint).toEqual({ url: BLOCK.resturl });
  });

  test.each([
    [{ ...BLOCK, hacount: "0" }, { hacount: 0 }],
    [{ ...FILE, volumetype: "replicate" }, { durability: { replicate: { replica: 3 } } }],
    [
      { ...FILE, volumeoptions: "user.heketi.device-tag-match a!=b" },
      { options: ["user.heketi.device-tag-match a!=b"] },
    ],
  ])("%j is taken, as the retired provisioners took it", (parameters, settings) => {
    expect(read(parameters)).toMatchObject({ settings });
  });

  test.each([
    [{}, /select no back end/],
    [{ resturi: "x" }, /nearest valid one is resturl/],
    [{ ...BLOCK, backend: "nfs" }, /heketi-block or heketi-file/],
    [{ ...BLOCK, hacont: "3" }, /nearest valid parameter is hacount/],
    [{ ...BLOCK, volumetype: "none" }, /add "backend: heketi-file"/],
    [{ ...BLOCK, secretName: "key" }, /add "backend: heketi-file"/],
    [{ hacount: "3" }, /resturl is missing/],
    [{ opmode: "gluster-block", blockmodeargs: "vol=a" }, /does not run gluster-block/],
    [{ resturl: "heketi:8080" }, /not an http/],
    [{ resturl: "http://admin:hunter2@heketi" }, /user name or password/],
    [{ resturl: "http://heketi?key=hunter2" }, /query/],
    [{ ...BLOCK, restauthenabled: "true" }, /restsecretname is missing/],
    [{ ...BLOCK, fstype: "xsf" }, /xfs or ext4/],
    [{ ...BLOCK, clusterids: "a/b" }, /cluster list/],
    [{ ...FILE, restuserkey: "hunter2" }, /secretName/],
    [{ ...FILE, volumetype: "replicate:4" }, /replicate:1 to replicate:3/],
    [{ ...FILE, volumetype: "disperse:3:1" }, /disperse:2:1, disperse:4:2/],
    [{ ...FILE, volumeoptions: "a b; c" }, /pairs of an option/],
    [{ ...FILE, gidMin: "3000", gidMax: "2999" }, /above gidMax/],
    [{ ...FILE, snapfactor: "0.5" }, /1 to 100/],
  ])("%j is refused with %s", async (parameters, words) => {
    const { code, explanation } = await failureOf(() => read(parameters));
    expect(code).toBe("InvalidInput");
    expect(explanation).toMatch(words);
    expect(explanation).not.toContain("hunter2");
  });
});

const CSI = "csi.storage.k8s.io/";
const CLASSES = {
  "heketi-block": BLOCK,
  "heketi-file": FILE,
  ovirt: { storageDomainName: "data" },
  cinder: { type: "fast" },
  vsphere: { datastore: "one" },
};
const refusalOf = async (parameters) => (await failureOf(() => read(parameters))).explanation;

describe.each(Object.entries(CLASSES))("the CSI sidecars' keys, on %s", (backend, base) => {
  const secret = { [`${CSI}provisioner-secret-name`]: "login", [`${CSI}provisioner-secret-namespace`]: "vault" };

  test("name the Secret and the file system", () => {
    const agreeing = { [`${CSI}controller-expand-secret-name`]: "login" };
    const fsType = backend === "heketi-file" ? undefined : "ext3";
    const config = read({ ...base, ...secret, ...agreeing, ...(fsType && { [`${CSI}fsType`]: fsType }) });
    expect([config.endpoint.secret, config.fsType]).toEqual([{ namespace: "vault", name: "login" }, fsType]);
  });

  test.each([
    [{ ...secret, [`${CSI}controller-publish-secret-name`]: "other" }, /mean the same but disagree/],
    [{ [`${CSI}provisioner-secret-name`]: "${pvc.name}" }, /provisioner-secret-name is.*Templates are not filled in/],
    // A Cinder class can choose its cloud with these keys, as with cinder-csi.
    ...(backend === "cinder"
      ? []
      : [[{ [`${CSI}node-stage-secret-name`]: "login" }, /Fix: Remove the .*node plugin holds no credentials/]]),
    [{ [`${CSI}provisoner-secret-name`]: "login" }, /nearest valid parameter is csi\S+\/provisioner-secret-name\./],
    [{ [`${CSI}pv/name`]: "one" }, /Fix: Remove "csi\S+\/pv\/name"/],
  ])("%j is answered", async (keys, words) => {
    expect(await refusalOf({ ...base, ...keys })).toMatch(words);
  });
});

describe("unknown parameters", () => {
  test("are all named at once, with a nearest one only where it is near", async () => {
    const said = await refusalOf({ ...CLASSES.ovirt, diskProfile: "a", iops: "1", fsTyp: "xfs", encrypted: "true" });
    expect(said).toContain('parameters "diskProfile", "iops", "fsTyp", "encrypted" are not known to the ovirt');
    expect(said.match(/For "\w+", the nearest valid parameter is \w+/g)).toEqual([
      'For "diskProfile", the nearest valid parameter is diskProfileName',
      'For "fsTyp", the nearest valid parameter is fsType',
    ]);
    expect(said).toContain('Remove "iops", "encrypted"; this back end knows storageDomainName');
  });

  test("are all named when no back end is selected", async () => {
    expect(await refusalOf({ datastor: "one", replicas: "2" })).toContain(
      'Parameter "datastor" is not known; the nearest valid one is datastore. Parameter "replicas" is not known. ',
    );
  });

  test("never lead in a circle: a class that mixes any two back ends' parameters ends up valid", async () => {
    const samples = [{ hacount: "3" }, { volumetype: "none", gidMin: "3000" }, { secretName: "a" }];
    const parts = [...Object.values(CLASSES), ...samples, { restsecretname: "a" }];
    for (const start of Object.values(CLASSES).flatMap((base) => parts.map((part) => ({ ...base, ...part })))) {
      const parameters = { ...start };
      const mend = ({ message, fix }) => {
        const backend = /"backend: ([\w-]+)"/.exec(fix)?.[1];
        if (backend) parameters.backend = backend;
        else if (message.includes("resturl is missing")) Object.assign(parameters, BLOCK);
        else for (const [, name] of message.matchAll(/"(\w+)"/g)) delete parameters[name];
      };
      for (let step = 0; step < 3; step++) await Promise.resolve(parameters).then(read).catch(mend);
      expect(() => read(parameters), JSON.stringify(start)).not.toThrow();
    }
  });
});

test.each([
  ["gluster.org/glusterfile", { ...BLOCK, restsecretname: "key", volumetype: "none" }, "heketi-file"],
  ["gluster.org/glusterfile-app", BLOCK, "heketi-file"],
  ["gluster.org/glusterfile", { ...BLOCK, hacount: "3" }, "heketi-block"],
  ["gluster.org/glusterfile", { ...BLOCK, backend: "heketi-block" }, "heketi-block"],
  ["gluster.org/glusterblock", BLOCK, "heketi-block"],
  ["gluster.org/glusterfile", CLASSES.ovirt, "ovirt"],
  ["example.org/any", { diskProfileName: "gold" }, "ovirt"],
])("under the name %s, %j is for %s", (provisioner, parameters, backend) => {
  expect(parseClass(backendTypes, parameters, "storage", provisioner).backendType.name).toBe(backend);
});
