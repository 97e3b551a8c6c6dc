import { afterEach, describe, expect, test, vi } from "vitest";
import { readConnection } from "../../../src/backends/ovirt/connection.ts";
import { parseClass } from "../../../src/backends/class-config.ts";
import { selfSigned } from "../../support/certificates.ts";
import { LOGIN_PATH } from "../../support/ovirt/simulator.ts";
import { until } from "../../support/wait.ts";
import { failureOf } from "../calls.ts";
import { job, many, newType, setUp } from "./setup.ts";

afterEach(() => vi.useRealTimers());

describe("class parameters", () => {
  const read = (parameters) => parseClass([newType()], parameters, "storage");

  test("default to a thin ext4 disk and the usual Secret", () => {
    expect(read({ storageDomainName: "nfs" })).toMatchObject({
      endpoint: { secret: { namespace: "storage", name: "ovirt-credentials" } },
      fsType: "ext4",
      settings: { domain: "nfs", isThin: true },
    });
  });

  test.each([
    [{ storageDomainName: "nfs", thinProvisioning: "false", "csi.storage.k8s.io/fstype": "xfs" }, false, "xfs"],
    [{ ovirtStorageDomain: "nfs", ovirtDiskThinProvisioning: "F", fsType: "XFS" }, false, "xfs"],
    [{ ovirtStorageDomain: "nfs", ovirtDiskFormat: "cow" }, true, "ext4"],
    [{ ovirtStorageDomain: "nfs", ovirtDiskFormat: "raw" }, false, "ext4"],
    [{ OVIRTSTORAGEDOMAIN: ' "nfs"\n', ovirtDiskFormat: "raw", thinprovisioning: "True" }, true, "ext4"],
  ])("%o", (parameters, isThin, fsType) => {
    expect(read(parameters)).toMatchObject({ fsType, settings: { domain: "nfs", isThin } });
  });

  test.each([
    [{ backend: "ovirt" }, "storageDomainName or ovirtStorageDomain is missing"],
    [{ storageDomainName: "nfs", thinProvisionning: "true" }, "nearest valid parameter is thinProvisioning"],
    [{ storageDomainName: "nfs", thinProvisioning: "maybe" }, '"true" or "false"'],
    [{ storageDomainName: "nfs", fsType: "ntfs" }, "ext4 or xfs"],
  ])("%o is refused", async (parameters, words) => {
    expect((await failureOf(() => read(parameters))).explanation).toContain(words);
  });
});

describe("the Secret", () => {
  const keys = { ovirt_url: "engine.test", ovirt_username: "admin@internal", ovirt_password: "hunter2" };

  test.each([
    "engine.test",
    "https://engine.test:443/",
    "HTTPS://Engine.Test/ovirt-engine",
    '"https://engine.test/ovirt-engine/api/"\n',
    "https://engine.test/api",
    "https://engine.test/ovirt-engine/webadmin/?locale=en_US#disks",
  ])("takes the address %j", (ovirt_url) => {
    expect(readConnection({ ...keys, ovirt_url })).toMatchObject({
      origin: "https://engine.test",
      root: "/ovirt-engine",
    });
  });

  test.each([
    { ovirt_url: "" },
    { ovirt_url: "ftp://engine.test" },
    { ovirt_url: "https://admin:hunter2@engine.test" },
    { ovirt_username: " " },
    { ovirt_password: "\n" },
    { ovirt_ca_bundle: "/etc/pki/ca.pem" },
    { ovirt_insecure: "perhaps" },
  ])("refuses %o by the key's name", async (change) => {
    const { explanation } = await failureOf(() => readConnection({ ...keys, ...change }));
    expect(explanation).toContain(`key ${Object.keys(change)[0]}`);
    expect(explanation).not.toContain("hunter2");
  });

  test("gives the same login with trailing newlines", async () => {
    const { engine, backend, open } = await setUp();
    expect(open(Object.fromEntries(Object.entries(engine.credentials).map(([key, text]) => [key, `${text}\n`])))).toBe(
      backend,
    );
  });

  test("decides which certificate is trusted", async () => {
    const { open } = await setUp();
    for (const ovirt_ca_bundle of ["", selfSigned().cert]) {
      const failure = await failureOf(open({ ovirt_ca_bundle }).ready(job()));
      expect(failure).toMatchObject({ code: "Certificate", fix: expect.stringContaining("ovirt_ca_bundle") });
    }
    expect((await open({ ovirt_ca_bundle: "", ovirt_insecure: "true" }).volumes.list(job())).items).toEqual([]);
  });

  test("is named when its address has a wrong path", async () => {
    const { engine, open } = await setUp();
    const failure = await failureOf(open({ ovirt_url: engine.url.replace("ovirt-engine", "ovirt") }).ready(job()));
    expect(failure.explanation).toMatch(/\/ovirt\/ovirt-engine failed.*HTTP 404.*ovirt_url/);
  });
});

describe("sign-on", () => {
  test.each(["unauthorized", "mid-call"])("20 claims share one new login after expiry (%s)", async (expiry) => {
    const { engine, create } = await setUp({ expiry, tls: false });
    await create();
    engine.dropTokens();
    await many(20, () => create());
    expect(engine.logins).toEqual({ accepted: 2, rejected: 0 });
    expect(engine.volumes()).toHaveLength(21);
  });

  test.each(["unauthorized", "mid-call"])("a create that meets the expiry (%s) is replayed", async (expiry) => {
    const { engine, create, sent } = await setUp({ expiry });
    const arriveAfter = until("the create", () => sent("POST").length).then(engine.dropTokens);
    engine.inject({ method: "POST", path: "/disks", arriveAfter });
    await create();
    expect(sent("POST").map(({ status }) => status)).toEqual([expiry === "mid-call" ? 400 : 401, 202]);
  });

  test.each([
    [{ status: 200, html: "<html><h1>Sign in</h1></html>" }, "BadReply", "Sign in"],
    [{ status: 302, headers: { location: "/ovirt-engine-auth/login?state=1" } }, "BadReply", "redirect to /ovirt-"],
    [{ status: 503, html: "Service Unavailable" }, "Unreachable", "Service Unavailable"],
    [{ status: 400, json: { error: "server_error", error_description: "no database" } }, "Unreachable", "no database"],
    [
      { status: 400, json: { error_code: "access_denied", error: "Unable to get token from external OIDC." } },
      "Unreachable",
      "OIDC",
    ],
  ])("explains the answer %j, and recovers", async (answer, code, words) => {
    const { engine, backend } = await setUp();
    engine.inject({ path: LOGIN_PATH, ...answer });
    const failure = await failureOf(backend.ready(job()));
    expect(failure).toMatchObject({ code, outcome: "known", message: expect.stringMatching(/^sign-on .* failed/) });
    expect(failure.message).toContain(words);
    await until("recovery", () => backend.ready(job()).then(() => true));
    expect(engine.logins.accepted).toBe(1);
  });

  test("stays under the lockout for a day after a password change, and takes the new Secret at once", async () => {
    const { engine, backend, open, create } = await setUp();
    await create();
    engine.changePassword();
    engine.dropTokens();
    vi.useFakeTimers({ toFake: ["Date"] });
    for (let minutes = 0; minutes < 24 * 60; minutes += 5) {
      const failures = await many(20, () => failureOf(backend.volumes.list(job())));
      expect(failures[19]).toMatchObject({
        code: "Credentials",
        message: expect.stringContaining("Verify your login"),
      });
      vi.setSystemTime(Date.now() + 5 * 60_000);
    }
    expect(engine.logins.rejected).toBe(4);
    expect(engine.isLockedOut()).toBe(false);
    expect((await open().volumes.list(job())).items).toHaveLength(1);
  });

  test("survives two restarts during one call", async () => {
    const { engine, backend, sent } = await setUp();
    await backend.volumes.list(job());
    engine.dropTokens();
    const replayed = until("the replay", () => sent("GET").length === 3);
    const restarted = replayed.then(() => backend.ready(job())).then(engine.dropTokens);
    engine.inject({ path: "/disks" });
    engine.inject({ path: "/disks", arriveAfter: restarted });
    expect((await backend.volumes.list(job())).items).toEqual([]);
    expect(engine.logins.accepted).toBe(3);
  });

  test("points out quotes around a rejected password", async () => {
    const { engine, open } = await setUp();
    const failure = await failureOf(open({ ovirt_password: `"${engine.password}"` }).ready(job()));
    expect(failure.fix).toContain("quotes or spaces");
  });

  test("does not loop when fresh tokens are refused", async () => {
    const { engine, backend } = await setUp({ mayLogIn: false });
    vi.useFakeTimers({ toFake: ["Date"] });
    for (let tries = 0; tries < 10; tries++)
      expect((await failureOf(backend.volumes.list(job()))).code).toBe("Permission");
    expect(engine.logins.accepted).toBe(2);
  });

  test("hides a password or token that the server echoes", async () => {
    const { engine, backend } = await setUp();
    await backend.ready(job());
    const echo = [...engine.secrets(), new URLSearchParams({ password: engine.password })].join(" ");
    for (const answer of [{ detail: echo }, { status: 502, html: echo }]) {
      engine.inject({ path: "/disks", ...answer });
      expect((await failureOf(backend.volumes.list(job()))).message).toContain("*** *** password=***");
    }
  });
});

describe("an engine that hangs", () => {
  test("times out for all waiting claims on one probe, then recovers on the same session", async () => {
    const { engine, backend } = await setUp({ tls: false });
    await backend.volumes.list(job());
    const hang = engine.inject({ hang: true, count: Infinity });
    const failures = await many(50, () => failureOf(backend.ready(job())));
    expect(failures[49]).toMatchObject({ code: "Timeout", outcome: "known" });
    expect(hang.hits).toBe(1);
    hang.clear();
    await until("recovery", () => backend.ready(job()).then(() => true));
    await many(10, async () => {
      for (let calls = 0; calls < 20; calls++) await backend.volumes.list(job());
    });
    expect(engine.logins.accepted).toBe(1);
  });
});

describe("check", () => {
  test.each([
    [{}, {}, []],
    [{}, { ovirt_ca_bundle: "" }, ["certificate"]],
    [{}, { ovirt_username: "admin" }, ["login"]],
    [{ isAdmin: false }, {}, ["rights"]],
    [{ version: "4.3.10", skewMs: -600_000 }, {}, ["version", "clock"]],
    [{ version: "4.4.10", domains: [{ name: "other" }] }, {}, ["storage domain"]],
    [{ domains: [{ name: "nfs", status: "maintenance", availableGib: 2 }] }, {}, ["storage domain", "space"]],
    [{ domains: [{ name: "nfs", status: "unattached" }] }, {}, ["storage domain"]],
  ])("of %j with %j fails %j", async (options, keys, subjects) => {
    const { open, sent } = await setUp(options);
    const checks = await open(keys).check({ domain: "nfs", isThin: true }, job());
    expect(checks.filter(({ ok }) => !ok)).toMatchObject(
      subjects.map((subject) => ({ subject, fix: expect.any(String) })),
    );
    expect(checks[0]).toMatchObject({ subject: "address", ok: true });
    expect(sent("POST")).toEqual([]);
  });

  test("stops at an address that does not answer", async () => {
    const { engine, backend } = await setUp();
    await engine.stop();
    expect(await backend.check({ domain: "nfs" }, job())).toMatchObject([{ subject: "address", ok: false }]);
  });
});
