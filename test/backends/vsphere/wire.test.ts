import { execFile } from "node:child_process";
import { promisify } from "node:util";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { decodeMessage, encodeRequest, NOT_IN_XML, Ref } from "../../../src/backends/vsphere/xml.ts";
import { GIB } from "../../../src/base/quantity.ts";
import { loadSchema } from "../../support/vsphere/schema.ts";
import { POLICY } from "../../support/vsphere/simulator.ts";
import { failureOf, newCall, newOwner } from "../calls.ts";
import { setUp } from "./setup.ts";

describe("XML", () => {
  test("any text that XML can hold stays that text, and adds no element", () => {
    const unit = fc.constantFrom(..."<>&\"' \t\r\né😀", "]]>", "</name>", "&amp;", "<!--", "<x/>");
    const survives = (name) => {
      expect(decodeMessage(encodeRequest("urn:vim25", "Rename", { name })).fields).toEqual({ name });
    };
    fc.assert(fc.property(fc.string({ unit }), survives), { seed: 1 });
  });

  test("text that XML cannot hold is refused, and not quoted", async () => {
    const { explanation } = await failureOf(() => encodeRequest("urn:vim25", "Login", { password: "hunter2\u0000" }));
    expect(explanation).toMatch(/^the password for Login has a control character/);
    expect(explanation).not.toContain("hunter2");
    expect("\ud800\uffff😀".replace(NOT_IN_XML, "_")).toBe("__😀");
  });

  test.each(["xsi", "_XMLSchema-instance"])("a reference's type is told from %s:type", (prefix) => {
    const text = `<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" xmlns:${prefix}="http://www.w3.org/2001/XMLSchema-instance">
      <e:Body><Reply>
        <vm ${prefix}:type="ManagedObjectReference" type="VirtualMachine">vm-1</vm>
        <fault ${prefix}:type="NotFound"/><none ${prefix}:type="ArrayOfID"/><empty ${prefix}:type="xsd:string"/>
      </Reply></e:Body></e:Envelope>`;
    expect(decodeMessage(text).fields).toStrictEqual({
      vm: new Ref("VirtualMachine", "vm-1"),
      fault: { $type: "NotFound" },
      none: [],
      empty: "",
    });
  });

  const ENVELOPE = '<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body><Reply>';
  test.each([
    "",
    "<html><body>Bad Gateway</body></html>",
    `${ENVELOPE}<cut>`,
    `<!DOCTYPE e [<!ENTITY a "text">]>${ENVELOPE}<a>&a;</a></Reply></Body></Envelope>`,
    `${ENVELOPE}<a/></Reply></Body>`,
  ])("%j is no message", (text) => expect(decodeMessage(text)).toBeUndefined());

  test("a reply that is nested without end is no message", () => {
    const nested = (depth) => `${ENVELOPE}${"<a>".repeat(depth)}${"</a>".repeat(depth)}</Reply></Body></Envelope>`;
    expect([300, 1_000].map((depth) => decodeMessage(nested(depth))?.name)).toEqual(["Reply", undefined]);
  });

  test("a reply of 4 MB is decoded in a heap of 64 MB", async () => {
    const script = `
      import { decodeMessage } from ${JSON.stringify(new URL("../../../src/backends/vsphere/xml.ts", import.meta.url))};
      const device = "<device><key>2000</key><backing><fileName>[shared] fcd/0123456.vmdk</fileName></backing></device>";
      console.log(decodeMessage('${ENVELOPE}' + device.repeat(42_000) + "</Reply></Body></Envelope>").fields.device.length + "");`;
    const flags = ["--max-old-space-size=64", "--import=tsx", "--input-type=module"];
    expect((await promisify(execFile)(process.execPath, [...flags, "-e", script])).stdout).toBe("42000\n");
  });
});

describe("VMware's schema", () => {
  const _this = new Ref("VcenterVStorageObjectManager", "m");
  const backingSpec = { $type: "VslmCreateSpecDiskFileBackingSpec", datastore: new Ref("Datastore", "d") };
  const spec = { name: "n", backingSpec, capacityInMB: 1 };
  const problemsOf = async (changed, version = "7.0.3.0") =>
    (await loadSchema())(
      encodeRequest("urn:vim25", "CreateDisk_Task", { _this, spec: changed }),
      `urn:vim25/${version}`,
    );

  test.each([
    [{ name: "n", capacityInMB: 1, backingSpec }, "lacks backingSpec in its place"],
    [{ ...spec, colour: "red" }, "colour is unknown"],
    [{ ...spec, name: ["a", "b"] }, "lacks backingSpec"],
    [{ ...spec, capacityInMB: 1.5 }, "not a valid int64"],
    [{ ...spec, backingSpec: { ...backingSpec, $type: "VirtualDisk" } }, "which is no VslmCreateSpecBackingSpec"],
    [{ ...spec, backingSpec: { ...backingSpec, datastore: "d" } }, "not a reference"],
    [{ ...spec, backingSpec: { ...backingSpec, provisioningType: "zeroedthick" } }, "provisioningType is not a valid"],
  ])("is broken by %j", async (broken, problem) => {
    expect(await problemsOf(spec)).toEqual([]);
    expect(await problemsOf(broken)).toContainEqual(expect.stringContaining(problem));
  });

  test("holds for every kind of request that Stowage makes", async () => {
    const parameters = { storagePolicyName: POLICY.name };
    const { vcenter, connector, volumes, create, attach, detach, grow, remove } = await setUp({ parameters });
    // More VMs than one page of a reply has.
    const [vm] = await Promise.all(Array.from({ length: 101 }, () => vcenter.addVm()));
    const [volume, plain] = [await create(), await vcenter.plant({ file: "kubevols/old.vmdk" })];
    await grow(volume, 2 * GIB);
    await attach(volume, vm);
    await grow(volume, 3 * GIB);
    await detach(volume, vm);
    await volumes.find(newOwner(), newCall());
    await remove(volume);
    await remove(await volumes.get(plain.id, newCall()));
    await connector.close();

    expect(vcenter.malformed).toEqual([]);
    expect([...new Set(vcenter.requests.map(({ method }) => method))].sort().join(" ")).toBe(
      "ContinueRetrievePropertiesEx CreateContainerView CreateDisk_Task CurrentTime DeleteVStorageObject_Task " +
        "DeleteVirtualDisk_Task ExtendDisk_Task FindAllByUuid ListVStorageObject Login Logout PbmCheckCompatibility " +
        "PbmQueryAssociatedProfile PbmQueryProfile PbmRetrieveContent PbmRetrieveServiceContent QueryVirtualDiskUuid " +
        "ReconfigVM_Task RetrievePropertiesEx RetrieveServiceContent RetrieveSnapshotInfo RetrieveVStorageObject",
    );
    expect(vcenter.requests.filter(({ text }) => text.includes("fileOperation"))).toEqual([]);
  });
});
