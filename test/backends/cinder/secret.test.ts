// cloud.conf and clouds.yaml as people write them. test/openstack/login.test.ts takes the results to a real Keystone.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { readConnection } from "../../../src/backends/cinder/connection.ts";
import { serverIdsOf } from "../../../src/backends/cinder/servers.ts";
import { VARIABLES } from "../../../src/backends/cinder/variables.ts";
import { selfSigned } from "../../support/certificates.ts";
import { failureOf } from "../calls.ts";

const CONF = `[Global]
auth-url = https://keystone.example.org:5000/v3
username = ada
password = s3cret
tenant-name = shop
domain-name = Corp
region = North
`;
const YAML = `clouds:
  main:
    auth:
      auth_url: https://keystone.example.org:5000/v3
      username: ada
      password: s3cret
      project_name: shop
      user_domain_name: Corp
      project_domain_name: Corp
    region_name: North
`;
const domain = { name: "Corp" };
const EXPECTED = {
  authUrl: "https://keystone.example.org:5000/v3",
  auth: {
    identity: { methods: ["password"], password: { user: { name: "ada", domain, password: "s3cret" } } },
    scope: { project: { name: "shop", domain } },
  },
  secret: "s3cret",
  region: "North",
  audience: "public",
  tls: { insecure: false },
};
const fromConf = (text, cloud) => readConnection({ "cloud.conf": text }, cloud);
const fromYaml = (text, cloud) => readConnection({ "clouds.yaml": text }, cloud);

describe("gives the same login for", () => {
  test.each([
    ["a plain cloud.conf", CONF],
    ["CRLF and a byte order mark", `\uFEFF${CONF.replaceAll("\n", "\r\n")}`],
    ["quoted values", CONF.replace(/= (.*)/g, '="$1"')],
    ["comments", `# top\n${CONF.replace(/(= .*)/g, "$1 ; why")}`],
    ["keys in another case", CONF.replace("[Global]", "[GLOBAL]").replace("username", "UserName")],
    [
      "sections and keys for others",
      `${CONF}tenant-id=\nnew-key=1\n[BlockStorage]\nregion=no\n[LoadBalancer]\nenabled`,
    ],
    ["an address with no version", CONF.replace("/v3", "/")],
    ["an address with no scheme, and the old version", CONF.replace("https://", "").replace("/v3", "/v2.0/")],
    ["the endpoint type as Keystone 2 spelled it", `${CONF}os-endpoint-type = publicURL`],
    ["a CA file that is not in the Secret", `${CONF}ca-file = /etc/ssl/certs/ca-certificates.crt`],
    ["its only login under a name", CONF.replace("[Global]", '[Global "north"]')],
  ])("%s", (_, text) => expect(fromConf(text)).toEqual(EXPECTED));

  test.each([
    ["a plain clouds.yaml", YAML],
    ["CRLF and a byte order mark", `\uFEFF${YAML.replaceAll("\n", "\r\n")}`],
    [
      "the dashboard's comments, quotes and keys",
      `# About\n${YAML.replace(/: (.+)/g, ': "$1"')}    verify: true\n    regions: [a]`,
    ],
    ["one domain for both", YAML.replace(/.*project_domain.*\n/, "")],
    [
      "dashes in keys, and a null",
      YAML.replace("region_name", "region-name").replace("auth:", "auth:\n      project_id: null"),
    ],
    ["an anchor", `base: &base\n  region_name: North\n${YAML.replace("region_name: North", "<<: *base")}`],
  ])("%s", (_, text) => expect(fromYaml(text)).toEqual(EXPECTED));

  test("a cloud.conf that leaves gaps to clouds.yaml", () => {
    const conf = "[Global]\nuse-clouds = true\nclouds-file = /etc/clouds.yaml\ncloud = main\nregion = North";
    const yaml = `${YAML.replace("North", "South")}  other: {}`;
    expect(readConnection({ "cloud.conf": conf, "clouds.yaml": yaml })).toEqual(EXPECTED);
  });

  test("the variables of an RC file", () => {
    const { credentials } = VARIABLES.read({
      OS_AUTH_URL: '"https://keystone.example.org:5000"',
      OS_USERNAME: "ada",
      OS_PASSWORD: "s3cret\n",
      OS_PROJECT_NAME: "shop",
      OS_USER_DOMAIN_NAME: "Corp",
      OS_REGION_NAME: "North",
    });
    expect(readConnection(credentials)).toEqual(EXPECTED);
  });
});

test("keeps any password exactly", () => {
  const passwords = fc.oneof(fc.string({ minLength: 1 }), fc.constantFrom("0123", "1e3", "yes", "null", "~", " a#b; "));
  const property = fc.property(passwords, (password) => {
    const quoted = `"${password.replace(/["\\]/g, "\\$&")}"`;
    expect(fromConf(CONF.replace("s3cret", () => quoted)).secret).toBe(password);
    expect(fromYaml(YAML.replace("s3cret", () => stringify(password).trim())).secret).toBe(password);
  });
  fc.assert(property, { seed: 12, numRuns: 300 });
  expect(fromYaml(YAML.replace("s3cret", "0123")).secret).toBe("0123");
});

test("picks one of several logins by the class's cloud", () => {
  const conf = CONF.replace("ada", "bob") + CONF.replace("[Global]", '[Global "north"]');
  expect(fromConf(conf, "north")).toEqual(EXPECTED);
  expect(fromConf(conf).auth.identity.password.user.name).toBe("bob");
  expect(fromYaml(`${YAML}  other: {}`, "main")).toEqual(EXPECTED);
});

test("takes the CA from ca.crt, or from the key that ca-file names", () => {
  const { cert } = selfSigned();
  expect(readConnection({ "clouds.yaml": YAML, "ca.crt": cert }).tls.ca).toBe(cert.trim());
  const named = { "cloud.conf": `${CONF}ca-file=/etc/config/bundle.pem`, "bundle.pem": cert };
  expect(readConnection(named).tls.ca).toBe(cert.trim());
  expect([fromYaml(`${YAML}    verify: False`).tls, fromConf(`${CONF}tls-insecure=true`).tls]).toEqual([
    { insecure: true },
    { insecure: true },
  ]);
});

test.each([
  [{ "cloud.config": CONF }, undefined, /its keys are: cloud.config/],
  [{ "cloud.conf": YAML }, undefined, /line 1/],
  [{ "cloud.conf": "[BlockStorage]" }, undefined, /no \[Global\]/],
  [{ "cloud.conf": CONF.replace(/auth-url.*/, "") }, undefined, /no auth-url \(in clouds.yaml, auth_url\)/],
  [{ "cloud.conf": CONF.replace("https://", "https://ada:s3cret@") }, undefined, /not a plain HTTP/],
  [{ "cloud.conf": CONF.replace("password", "application-credential-id") }, undefined, /application-credential-secret/],
  [{ "cloud.conf": `${CONF}use-clouds=true` }, undefined, /no key clouds.yaml/],
  [{ "cloud.conf": CONF }, "south", /no cloud "south"/],
  [{ "cloud.conf": CONF, "ca.crt": "/etc/ca.crt" }, undefined, /not a PEM/],
  [{ "clouds.yaml": CONF }, undefined, /clouds.yaml/],
  [{ "clouds.yaml": YAML.replace("s3cret", "s3cret: {") }, undefined, /not valid YAML at line 6/],
  [{ "clouds.yaml": YAML.replace("s3cret", "*s3cret") }, undefined, /Quote a password/],
  [{ "clouds.yaml": YAML.replace("s3cret", "!s3cret x") }, undefined, /Quote a password/],
  [{ "clouds.yaml": YAML.replace(/.*password.*\n/, "") }, undefined, /no password/],
  [{ "clouds.yaml": `${YAML}  other: {}` }, undefined, /cloud to one of: main, other/],
  [{ "clouds.yaml": YAML + "# padding\n".repeat(30_000) }, undefined, /longer than 256 KiB/],
])("names what is wrong with Secret %#, and shows no password", async (secret, cloud, cause) => {
  const { code, explanation } = await failureOf(() => readConnection(secret, cloud));
  expect([code, explanation]).toEqual(["Credentials", expect.stringMatching(cause)]);
  expect(explanation).not.toContain("s3cret");
});

test("finds a server's id in a Node's providerID and system UUID", () => {
  const [one, other] = ["0a1b2c3d-0000-4000-8000-000000000001", "0a1b2c3d-0000-4000-8000-000000000002"];
  expect(serverIdsOf({ providerId: `openstack:///${one.toUpperCase()}`, systemUuid: one })).toEqual([one]);
  expect(serverIdsOf({ providerId: `openstack://North/${one}`, systemUuid: other })).toEqual([one, other]);
  expect(serverIdsOf({ providerId: `vsphere://${one}`, systemUuid: "../x" })).toEqual([]);
});

test("a trust logs in as its trustee", () => {
  const conf = `${CONF}trust-id = t1\ntrustee-id = u2\ntrustee-password = other\n`;
  expect(readConnection({ "cloud.conf": conf }, undefined).auth).toEqual({
    identity: { methods: ["password"], password: { user: { id: "u2", password: "other" } } },
    scope: { "OS-TRUST:trust": { id: "t1" } },
  });
});
