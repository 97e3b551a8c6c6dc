// Each kubeconfig is given to kubectl and to Stowage's client, and the API server says whom it took each for.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { readClusterConfig } from "../../src/config/cluster.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { loadKubeConfig } from "../../src/kube/kubeconfig.ts";
import { CONFIG_MAPS } from "../../src/kube/resources.ts";
import { kubectl, newFolder } from "../shipping/tools.ts";
import { selfSigned } from "../support/certificates.ts";
import { startHttpProxy } from "../support/http-proxy.ts";
import { scenario } from "../support/scenario.ts";

const { access } = inject("cluster");
const { token, server } = access;

const REVIEWS = {
  group: "authentication.k8s.io",
  version: "v1",
  plural: "selfsubjectreviews",
  kind: "SelfSubjectReview",
};
const whoIs = async (client) => (await client.create({ resource: REVIEWS }, {})).status.userInfo;

/** It notes each run, and prints the file `token` beside it. */
const PLUGIN = `#!/bin/sh
cd "$(dirname "$0")"; echo "$KUBERNETES_EXEC_INFO" > info; echo "$1 $WORD" >> runs
printf '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s"}}' $(cat token)`;
const exec = { apiVersion: "client.authentication.k8s.io/v1", command: "./plugin", interactiveMode: "IfAvailable" };

function write({ user, cluster, context, edit = (text) => text }) {
  const folder = newFolder();
  const file = (name) => join(folder, name);
  const config = {
    apiVersion: "v1",
    kind: "Config",
    preferences: null,
    clusters: [
      { name: "unfinished", cluster: {} },
      { name: "lab", cluster: { server, "certificate-authority": "ca", ...cluster } },
    ],
    users: [{ name: "me", user }],
    contexts: [{ name: "lab", context: { cluster: "lab", user: "me", ...context } }],
    "current-context": "lab",
  };
  writeFileSync(file("config"), edit(stringify(config)));
  writeFileSync(file("ca"), access.ca);
  writeFileSync(file("token"), `${token}\n`);
  writeFileSync(file("plugin"), PLUGIN, { mode: 0o755 });
  const connect = (environment) =>
    new KubeClient(loadKubeConfig(readClusterConfig({ KUBECONFIG: file("config"), ...environment }).kube));
  return { file, kubeconfig: file("config"), connect };
}

const impersonation = {
  as: "zoë",
  "as-uid": "7",
  "as-groups": ["a", "b, c"],
  "as-user-extra": { "x.org/y": ["1", "2"] },
};

test.each([
  ["a relative tokenFile", "admin", { user: { tokenFile: "token" } }],
  ["a tokenFile beside an old token", "admin", { user: { token: "old", tokenFile: "token" } }],
  ["every field of impersonation", "zoë", { user: { token, ...impersonation } }],
  ["a relative plugin", "admin", { user: { exec: { ...exec, args: null, env: null } } }],
  ["a token beside a plugin", "admin", { user: { token, exec: { ...exec, command: "./absent" } } }],
  ["a field that kubectl does not know", "admin", { user: { token, note: "x" } }],
  ["a BOM and CRLF", "admin", { user: { token }, edit: (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}` }],
  [
    "a YAML 1.1 boolean",
    "admin",
    { user: { token }, cluster: { "certificate-authority": null, "insecure-skip-tls-verify": "yes" } },
  ],
])("with %s, Stowage is who kubectl is", async (_, username, parts) => {
  const written = write(parts);
  const { status } = JSON.parse(await kubectl(["auth", "whoami", "-o", "json"], written));
  expect(status.userInfo.username).toBe(username);
  expect(await whoIs(written.connect())).toEqual(status.userInfo);
});

test("a plugin is told what kubectl tells it, and runs again only once its token is refused", async () => {
  const extensions = [{ name: "client.authentication.k8s.io/exec", extension: { audience: "lab" } }];
  const settings = { ...exec, args: ["one"], env: [{ name: "WORD", value: "two" }], provideClusterInfo: true };
  const written = write({ user: { exec: settings }, cluster: { extensions } });
  const read = (name) => readFileSync(written.file(name), "utf8");
  await kubectl(["auth", "whoami"], written);
  const fromKubectl = JSON.parse(read("info"));

  writeFileSync(written.file("runs"), "");
  writeFileSync(written.file("token"), "expired");
  const client = written.connect();
  await expect(whoIs(client)).rejects.toMatchObject({ code: "Credentials" });
  writeFileSync(written.file("token"), token);
  await Promise.all([whoIs(client), whoIs(client)]);
  expect(read("runs")).toBe("one two\none two\n");
  expect(JSON.parse(read("info"))).toEqual(fromKubectl);
});

test("a CA that is replaced in its file is taken up", async () => {
  const written = write({ user: { tokenFile: "token" } });
  writeFileSync(written.file("token"), "expired");
  const client = written.connect();
  await expect(whoIs(client)).rejects.toMatchObject({ code: "Credentials" });
  writeFileSync(written.file("ca"), selfSigned().cert);
  await expect(whoIs(client)).rejects.toThrow("self-signed certificate");
});

test.each([
  [/unsupported field Token\b/, { user: { Token: token } }],
  [/has no user "other"/, { user: { token }, context: { user: "other" } }],
  [/saw no credential/, { context: { user: null } }],
  [/^tokenFile of user "me" .* cannot be read/, { user: { tokenFile: "absent" } }],
  [/^certificate-authority of cluster "lab"/, { user: { token }, cluster: { "certificate-authority": "absent" } }],
  [/^field as-groups of user "me"/, { user: { token, as: "a", "as-groups": "b" } }],
  [/field server of cluster "lab"/, { user: { token }, cluster: { server: new URL(server).host } }],
  [/^field proxy-url/, { user: { token }, cluster: { "proxy-url": "ftp://127.0.0.1" } }],
  [/^auth-provider openstack of user "me"/, { user: { "auth-provider": { name: "openstack" } } }],
  [
    /absent .* cannot be run.*Fix: Install it/,
    { user: { exec: { ...exec, command: "./absent", installHint: "Install it" } } },
  ],
  [/interactiveMode Always/, { user: { exec: { ...exec, interactiveMode: "Always" } } }],
  [/ended with 1/, { user: { exec: { ...exec, command: "sh", args: ["-c", "read answer"] } } }],
  [/printed no ExecCredential/, { user: { exec: { ...exec, command: "echo", args: [token] } } }],
])("%s is said, and RBAC is not blamed", async (cause, parts) => {
  const ask = async () => write(parts).connect().get({ resource: CONFIG_MAPS, namespace: "default", name: "a" });
  const { code, explanation } = await ask().catch((error) => error);
  expect(explanation).toMatch(cause);
  expect(explanation).not.toContain(token);
  expect(["Credentials", "InvalidInput"]).toContain(code);
});

test("a tool follows HTTPS_PROXY, and proxy-url wins over it", async () => {
  const [usual, own] = [await startHttpProxy(), await startHttpProxy()];
  onTestFinished(() => [usual, own].forEach((proxy) => proxy.stop()));
  const host = `api.test:${new URL(server).port}`;
  const cluster = { server: `https://${host}`, "tls-server-name": "localhost" };
  for (const more of [{}, { "proxy-url": `http://${own.host}` }]) {
    const client = write({ user: { token }, cluster: { ...cluster, ...more } }).connect({ HTTPS_PROXY: usual.host });
    expect((await whoIs(client)).username).toBe("admin");
  }
  expect([usual.asked, own.asked]).toEqual([[`CONNECT ${host}`], [`CONNECT ${host}`]]);
});

scenario("with USE_PROXY, a claim binds at a back end that only the proxy can reach", async ({ stage, expect }) => {
  const proxy = await startHttpProxy();
  try {
    const rig = await stage({ env: { USE_PROXY: "true", HTTP_PROXY: proxy.host }, storageClass: false });
    const resturl = rig.sim.url.replace("127.0.0.1", "heketi.test");
    await rig.putClass({ parameters: { resturl } });
    await rig.provision();
    expect(proxy.asked).toContain(`POST ${resturl}/blockvolumes`);
  } finally {
    proxy.stop();
  }
});
