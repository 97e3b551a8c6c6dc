import { describe, test } from "vitest";
import { stringify } from "yaml";
import { failureOf, newCall } from "../backends/calls.ts";
import { selfSigned } from "../support/certificates.ts";
import { sleep } from "../support/wait.ts";
import { disturbNext, is, jsonAnswer, openBackend, setUp } from "./setup.ts";

const NO_PASSWORD = { username: undefined, password: undefined };
const list = ({ backend }) => backend.volumes.list(newCall());
const ready = (secret) => openBackend(secret).backend.ready(newCall());

/** From now on, logins get the token of the first one, with its description changed by `edit`. */
function editToken(proxy, edit) {
  const { reply } = proxy.calls.find(is("login"));
  const { token } = JSON.parse(reply.text);
  edit(token);
  const headers = { "x-subject-token": reply.headers["x-subject-token"] };
  return proxy.intercept((call) => is("login")(call) && jsonAnswer({ token }, 201, headers));
}

describe.concurrent("logging in", () => {
  test("works by every kind of credential, from either file", async (context) => {
    const { project, proxy, conf } = await setUp(context);
    const [{ id }, key] = [await project.plant(), await project.applicationCredential()];
    const yaml = (auth) =>
      stringify({ clouds: { openstack: { auth: { auth_url: `${proxy.url}/identity`, ...auth } } } });
    const trust = { trustor_user_id: project.userId, trustee_user_id: project.userId, project_id: project.projectId };
    const trusted = await project.member.identity("POST", "/OS-TRUST/trusts", {
      trust: { ...trust, impersonation: true, roles: [{ name: "member" }] },
    });
    const secret = { "application-credential-secret": key.secret };

    for (const credentials of [
      { "cloud.conf": conf({ "tenant-id": undefined, "tenant-name": project.name, "os-endpoint-type": "internal" }) },
      { "cloud.conf": conf({ username: undefined, "user-id": project.userId, region: undefined }) },
      { "cloud.conf": conf({ "tenant-id": undefined, "trust-id": trusted.trust.id }) },
      // The project is still named, which Keystone would reject if it were sent.
      { "cloud.conf": conf({ ...NO_PASSWORD, ...secret, "application-credential-id": key.id }) },
      { "cloud.conf": conf({ password: undefined, ...secret, "application-credential-name": key.name }) },
      { "clouds.yaml": yaml({ username: project.name, password: project.password, project_name: project.name }) },
      { "clouds.yaml": yaml({ application_credential_id: key.id, application_credential_secret: key.secret }) },
    ]) {
      context.expect((await list(openBackend(credentials))).items).toMatchObject([{ id }]);
    }
  });

  test("names each fault of a login, and shows no secret", async (context) => {
    const { project, proxy, conf } = await setUp(context);
    const unknownKey = {
      "application-credential-id": "0".repeat(32),
      "application-credential-secret": project.password,
    };
    for (const [overrides, cause] of [
      [{ password: `${project.password}x` }, /Keystone rejected the login.*user, password, project/],
      [{ ...NO_PASSWORD, ...unknownKey }, /Keystone rejected the login.*application credential/],
      // With such a token Cinder answers 200, and lists nothing.
      [{ "tenant-id": undefined }, /token is for no project.*tenant-id/],
      [{ region: "Elsewhere" }, /in region Elsewhere; it has: .*public in RegionOne/],
      [{ "auth-url": `${proxy.url}/dashboard` }, /unexpected HTTP 404.*auth URL/],
    ]) {
      const { explanation } = await failureOf(ready({ "cloud.conf": conf(overrides) }));
      context.expect(explanation).toMatch(cause);
      context.expect(explanation).not.toContain(project.password);
    }
  });

  test("trusts a private CA only when it is given", async (context) => {
    const stage = await setUp(context, { tls: selfSigned() });
    await stage.create();
    await ready({ "cloud.conf": stage.conf({ "tls-insecure": "true" }) });
    const failure = await failureOf(ready({ "cloud.conf": stage.conf() }));
    context.expect(failure).toMatchObject({ code: "Certificate", fix: context.expect.stringContaining("ca.crt") });
  });

  test("sends no token from an HTTPS login to an HTTP endpoint", async (context) => {
    const tls = selfSigned();
    const [secure, plain] = [await setUp(context, { tls }), await setUp(context)];
    await list(secure);
    editToken(secure.proxy, ({ catalog }) => {
      for (const endpoint of catalog.flatMap(({ endpoints }) => endpoints))
        endpoint.url = `${plain.proxy.url}/volume/v3`;
    });
    const failure = await failureOf(ready({ "cloud.conf": secure.conf(), "ca.crt": tls.cert }));
    context.expect(failure.message).toMatch(/HTTPS login goes only to HTTPS/);
    context.expect(plain.proxy.calls).toEqual([]);
  });

  test("takes Cinder's address in each form that catalogs give, and guesses no region", async (context) => {
    const stage = await setUp(context);
    const { id } = await stage.create();
    const { project, proxy, conf } = stage;
    const catalogOf = (type, path, regions = ["RegionOne"]) =>
      editToken(proxy, (token) => {
        const endpoints = regions.map((region_id) => ({ interface: "public", region_id, url: proxy.url + path }));
        token.catalog = [{ type, endpoints }];
      });
    for (const [type, path] of [
      ["volumev3", `/volume/v3/${project.projectId}`],
      ["block-storage", "/volume/v3/"],
      ["block-storage", "/volume"],
    ]) {
      const restore = catalogOf(type, path);
      context.expect((await list(openBackend({ "cloud.conf": conf() }))).items).toMatchObject([{ id }]);
      restore();
    }
    catalogOf("volumev3", "/volume/v3", ["North", "South"]);
    const failure = await failureOf(ready({ "cloud.conf": conf({ region: undefined }) }));
    context.expect(failure.message).toMatch(/several regions: public in North, public in South/);
  });

  test("shares one token, and replaces one that is refused or old without a failure", async (context) => {
    const stage = await setUp(context);
    const { proxy, conf, project } = stage;
    const logins = () => proxy.calls.filter(is("login")).length;
    await Promise.all(Array.from({ length: 10 }, () => list(stage)));
    context.expect(logins()).toBe(1);

    disturbNext(proxy, "create", jsonAnswer({ error: { code: 401, message: "requires authentication" } }, 401));
    await stage.create();
    context.expect([logins(), (await project.volumes()).length]).toEqual([2, 1]);

    editToken(proxy, (token) => (token.expires_at = new Date(Date.parse(token.issued_at) + 5_000).toISOString()));
    const shortLived = openBackend({ "cloud.conf": conf() });
    await list(shortLived);
    const before = logins();
    await sleep(4_100);
    await list(shortLived);
    context.expect(logins()).toBe(before + 1);
  });

  test("uses no microversion that the cloud lacks, and refuses a cloud that is too old", async (context) => {
    const { project, proxy, conf } = await setUp(context);
    const offer = (version) =>
      proxy.intercept(({ path }) => path === "/volume/v3/" && jsonAnswer({ versions: [{ version }] }));
    const restore = offer("3.30");
    const old = openBackend({ "cloud.conf": conf() });
    const [volume, vm] = await Promise.all([old.create(), project.addVm()]);
    context.expect(proxy.calls.find(is("create")).reply.headers["openstack-api-version"]).toBe("volume 3.30");
    await old.attach(volume, vm);
    context.expect((await failureOf(old.expand(volume, 2 ** 31))).message).toMatch(/too old to grow .* attached/);
    restore();
    offer("3.15");
    context.expect((await failureOf(ready({ "cloud.conf": conf() }))).message).toMatch(/3.15; Stowage needs 3.27/);
  });
});
