import { describe, expect, test } from "vitest";
import { Parameters } from "../../src/backends/parameters.ts";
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
