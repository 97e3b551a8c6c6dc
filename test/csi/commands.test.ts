import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { readNodeConfig } from "../../src/config/node.ts";
import { STOWAGE } from "../support/build.ts";
import { callCsi } from "../support/csi.ts";
import { startHeketi } from "../support/heketi/simulator.ts";
import { startController } from "../support/process.ts";
import { until } from "../support/wait.ts";

const root = mkdtempSync(join(tmpdir(), "stowage-kubelet-"));
afterAll(() => rmSync(root, { recursive: true }));

const run = (args, env) =>
  spawnSync(process.execPath, [STOWAGE, ...args], {
    env: { KUBELET_ROOT: root, ...env },
    encoding: "utf8",
    timeout: 60_000,
  });

test("the node plugin offers itself to kubelet, and withdraws when it is stopped", async ({ onTestFinished }) => {
  const env = { KUBELET_ROOT: `${root}/`, PROVISIONER_NAME: "example.org/disks" };
  const child = spawn(process.execPath, [STOWAGE, "node"], { env });
  onTestFinished(() => child.kill("SIGKILL"));
  const registration = join(root, "plugins_registry/example.org.disks-reg.sock");
  const { endpoint, name } = await until("the plugin", () => callCsi(registration, "GetInfo"));
  expect([name, endpoint]).toEqual(["example.org.disks", join(root, "plugins/example.org.disks/csi.sock")]);
  expect((await callCsi(endpoint, "NodeGetInfo")).nodeId).toMatch(/^\S+$/);

  // Kubelet knows a socket by when it appeared, and would never ask the refused one again.
  const madeAt = () => statSync(registration).ctimeMs;
  const first = madeAt();
  await callCsi(registration, "NotifyRegistrationStatus", { registered: false, error: "the API server is down" });
  await until("a second offer", () => madeAt() > first && callCsi(registration, "GetInfo"));

  child.kill("SIGTERM");
  expect(await once(child, "exit")).toEqual([0, null]);
  expect(existsSync(registration)).toBe(false);
});

test("a plugin logs its version, and answers the call in flight before it exits", async ({ onTestFinished }) => {
  const heketi = await startHeketi();
  onTestFinished(() => heketi.stop());
  const socket = join(root, "controller.sock");
  const plugin = startController(
    { CSI_ENDPOINT: socket, HEKETI_URL: heketi.url, HEKETI_KEY: heketi.key },
    { args: ["csi"] },
  );
  onTestFinished(() => plugin.kill());
  expect(JSON.parse(await plugin.logged(/"serving"/)).version).toBe(manifest.version);

  heketi.holdJobs();
  const volumeCapabilities = [{ mount: {}, accessMode: { mode: "MULTI_NODE_MULTI_WRITER" } }];
  const reply = callCsi(socket, "CreateVolume", { name: "last", parameters: { scope: "a" }, volumeCapabilities });
  await until("the job", () => heketi.operations().length > 0);
  const exit = plugin.stop();
  await until("the socket to go", () => !existsSync(socket));
  heketi.releaseJobs();
  expect((await reply).volume.volumeId).toContain(heketi.volumes()[0].id);
  expect(await exit).toBe(0);
});

test.each(["unix:///csi/csi.sock", "UNIX:/csi/csi.sock", '"/csi//csi.sock"\n'])(
  "CSI_ENDPOINT %j is a socket that kubelet is not told of",
  (endpoint) => {
    const config = readNodeConfig({ CSI_ENDPOINT: endpoint });
    expect(config).toMatchObject({ socket: "/csi/csi.sock", registrationSocket: undefined });
  },
);

test.each([
  ["node", { PROVISIONER_NAME: "example.org/not_dns" }, "Set CSI_DRIVER_NAME"],
  ["node", { CSI_ENDPOINT: "tcp://127.0.0.1:1" }, "unix:///path"],
  ["node", { CSI_ENDPOINT: `unix://${root}/${"x".repeat(110)}` }, "longer than 107 bytes"],
  ["node", { DEVICE_WAIT_SECONDS: "soon" }, "from 0 to 100"],
  ["csi", {}, "HEKETI_URL"],
  ["csi", { OVIRT_URL: "https://127.0.0.1", HEKETI_URL: "http://127.0.0.1" }, "a plugin of its own"],
  ["csi", { OVIRT_URL: "https://127.0.0.1", OVIRT_USERNAME: "admin" }, "OVIRT_PASSWORD is not set"],
  ["csi", { HEKETI_URL: "ftp://127.0.0.1" }, "HEKETI_"],
])("stowage %s exits with 2 for %j", (command, env, words) => {
  expect(run([command], env)).toMatchObject({ status: 2, stderr: expect.stringContaining(words) });
});

test("a file in the socket's place is left alone", () => {
  const file = join(root, "notes");
  writeFileSync(file, "mine");
  expect(run(["node"], { CSI_ENDPOINT: `unix://${file}` }).status).toBe(2);
  expect(readFileSync(file, "utf8")).toBe("mine");
});

test.each(["node", "csi"])("stowage %s --help lists its variables", (command) => {
  expect(run([command, "--help"])).toMatchObject({ status: 0, stdout: expect.stringContaining("CSI_ENDPOINT") });
});
