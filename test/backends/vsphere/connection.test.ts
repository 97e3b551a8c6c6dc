import { X509Certificate } from "node:crypto";
import { describe, expect, test } from "vitest";
import { readConnection } from "../../../src/backends/vsphere/connection.ts";
import { selfSigned } from "../../support/certificates.ts";
import { credentialsOf } from "../../support/vsphere/simulator.ts";
import { failureOf, newCall } from "../calls.ts";
import { open, setUp } from "./setup.ts";

const read = (text, more) => readConnection({ "csi-vsphere.conf": text, ...more });
const LOGIN = 'user = "k8s@vsphere.local"\npassword = "hunter2"';

describe("csi-vsphere.conf", () => {
  const USUAL = `[Global]
cluster-id = "prod" # not used

[NetPermissions "A"]
ips = "*"

[VirtualCenter "vc.example.org"]
insecure-flag = "false"
${LOGIN}
port = "443"
datacenters = "East, /Europe/West"
ca-file = /etc/ssl/vc.pem
`;

  test.each([
    ["as VMware documents it", USUAL],
    ["saved on Windows", `\ufeff${USUAL.replaceAll("\n", "\r\n")}`],
    ["without quotes", USUAL.replace(/= "(.*?)"/g, "= $1")],
    ["indented and in capitals", USUAL.replace(/^[\w-]+(?= =)/gm, (key) => `\t${key.toUpperCase()}`)],
    ["with a URL for a name", USUAL.replace("vc.example.org", "https://VC.example.org/sdk/")],
    ["with the login in [Global]", USUAL.replace(LOGIN, "").replace("[Global]", `[Global]\n${LOGIN}`)],
  ])("is read %s", (_, text) => {
    expect(read(text)).toEqual({
      origin: "https://vc.example.org",
      user: "k8s@vsphere.local",
      password: "hunter2",
      tls: { insecure: false },
      datacenters: ["East", "West"],
      zoneCategories: [],
    });
  });

  test("may be the in-tree plugin's, with the login in keys beside it", () => {
    const text = `[Global]\nport = 8443\ninsecure-flag = 1\n[VirtualCenter "fd00::1"]\n[Workspace]\ndefault-datastore = "pod/ds1"`;
    expect(read(text, { "fd00::1.username": "CORP\\k8s\n", "fd00::1.password": " p \n" })).toMatchObject({
      origin: "https://[fd00::1]:8443",
      user: "CORP\\k8s",
      password: " p ",
      tls: { insecure: true },
      defaultDatastore: "ds1",
    });
  });

  test.each([
    ["", "is missing from the Secret"],
    [`[Global]\n${LOGIN}`, "names no vCenter"],
    [`[VirtualCenter "a"]\n${LOGIN}\n[VirtualCenter "b"]`, "names several vCenters"],
    ['[VirtualCenter "a"]\nuser = u', "has no password"],
    [`[VirtualCenter "u:hunter2@a"]\n${LOGIN}`, "no host name"],
    [`[VirtualCenter "http://a"]\n${LOGIN}`, "no host name"],
    [`[VirtualCenter "a"]\n${LOGIN}\nport = https`, "has a port that is not a number"],
    [`[VirtualCenter "a"]\n${LOGIN}\ninsecure-flag = maybe`, "neither true nor false"],
    [`[VirtualCenter "a"]\n${LOGIN}\nthumbprint = AB:CD`, "neither a SHA-1 nor a SHA-256"],
  ])("is refused with its cause: %j", async (text, cause) => {
    const { code, explanation } = await failureOf(() => read(text));
    expect([code, explanation]).toEqual(["Credentials", expect.stringContaining(cause)]);
    expect(explanation).not.toContain("hunter2");
  });
});

test("a certificate is trusted by its CA or its thumbprint, and nothing is sent to any other", async () => {
  const { vcenter } = await setUp();
  const ready = (settings) => open(credentialsOf({ ...vcenter, ca: undefined }, settings)).backend.ready(newCall());
  const stranger = new X509Certificate(selfSigned().cert);
  expect((await failureOf(ready(""))).explanation).toMatch(/not trusted.*ca\.crt, or set thumbprint/);
  const mismatch = await failureOf(ready(`thumbprint = "${stranger.fingerprint}"`));
  expect(mismatch).toMatchObject({ code: "Certificate", message: expect.stringContaining(vcenter.thumbprint) });
  expect(vcenter.requests).toEqual([]);

  const sha256 = new X509Certificate(vcenter.ca).fingerprint256;
  for (const typed of [vcenter.thumbprint, sha256.toLowerCase().replaceAll(":", ""), `sha256 Fingerprint=${sha256}`]) {
    await ready(`thumbprint = "${typed}"`);
  }
  await ready("insecure-flag = true");

  const pinned = open(credentialsOf(vcenter, `thumbprint = ${sha256}`));
  await pinned.volumes.list(newCall());
  vcenter.restart();
  await pinned.volumes.list(newCall()).catch(() => pinned.volumes.list(newCall()));
  vcenter.replaceCertificate(selfSigned());
  await failureOf(pinned.volumes.list(newCall()));
  expect((await failureOf(pinned.volumes.list(newCall()))).code).toBe("Certificate");
});

describe("the login", () => {
  test("is shared, renewed once when it expires, and ended", async () => {
    const { vcenter, connector, create } = await setUp();
    const createMany = () => Promise.all(Array.from({ length: 10 }, () => create()));
    await createMany();
    vcenter.dropTokens();
    await createMany();
    expect(vcenter.volumes()).toHaveLength(20);
    await connector.close();
    expect(vcenter.logins).toEqual({ accepted: 2, rejected: 0, loggedOut: 1 });
    expect(vcenter.liveSessions()).toBe(0);
  });

  test("that expires inside a successful reply does not read as a VM with no disks", async () => {
    const { vcenter, attacher, create, attach, remove } = await setUp();
    const [volume, vm] = [await create(), await vcenter.addVm()];
    await attach(volume, vm);
    // The session ends just as each of a search's reads is on its way, in turn.
    for (let before = 0; before < 3; before++) {
      const passing = before > 0 && vcenter.inject({ method: "RetrievePropertiesEx", count: before });
      const expiry = vcenter.inject({ method: "RetrievePropertiesEx", onArrival: vcenter.dropTokens });
      expect(await attacher.holders(volume.id, newCall())).toMatchObject([{ id: vm.id }]);
      expect((await failureOf(remove(volume))).code).toBe("InUse");
      expect([passing.hits ?? 0, expiry.hits]).toEqual([before, 1]);
    }
    expect(vcenter.logins.accepted).toBe(4);
  });

  test("that expires as a change is sent has it confirmed again, and sent once more", async () => {
    const { vcenter, volumes, create } = await setUp();
    const [volume, job] = [await create(), newCall()];
    vcenter.inject({ method: "DeleteVStorageObject_Task", onArrival: vcenter.dropTokens });
    await volumes.remove(volume, job);
    expect(job.confirmations).toBeGreaterThan(1);
    expect(vcenter.volumes()).toEqual([]);
  });

  test("is tried once with a password that has changed, however many ask", async () => {
    const { vcenter, volumes, create, reopen } = await setUp();
    await create();
    vcenter.changePassword();
    vcenter.dropTokens();
    for (let round = 0; round < 6; round++) {
      const failures = await Promise.all([failureOf(create()), failureOf(volumes.list(newCall()))]);
      expect(failures).toMatchObject([{ code: "Credentials" }, { code: "Credentials" }]);
    }
    expect(vcenter.logins.rejected).toBe(1);
    await reopen().create();
  });

  test("stays out of messages, even if the server repeats it", async () => {
    const { vcenter, backend, volumes } = await setUp();
    await backend.ready(newCall());
    const echo = `${vcenter.password} ${vcenter.secrets().at(-1)}`;
    for (const fault of [{ refusal: ["SystemError", echo] }, { status: 502, html: `<h1>${echo}</h1>` }]) {
      vcenter.inject({ method: "RetrievePropertiesEx", ...fault });
      const { explanation, outcome } = await failureOf(volumes.list(newCall()));
      expect([explanation, outcome]).toEqual([expect.stringContaining("*** ***"), "known"]);
    }
  });
});
