import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { writeKubeconfig } from "../support/control-plane.ts";
import { freePort } from "../support/ports.ts";
import { runCommand, runStowage, startController } from "../support/process.ts";

const folder = mkdtempSync(join(tmpdir(), "stowage-usage-"));
const nowhere = { server: `https://127.0.0.1:${await freePort()}`, ca: "", token: "unused" };
const KUBECONFIG = writeKubeconfig(join(folder, "kubeconfig"), nowhere, "from-context");
afterAll(() => rmSync(folder, { recursive: true }));

test.each([
  ["PROVISIONER_NAME", "two words"],
  ["PROVISIONER_NAME", "kubernetes.io/glusterfs"],
  ["PROVISIONER_NAME", `example.org/${"n".repeat(64)}`],
  ["POD_NAMESPACE", "a/b"],
  ["LEASE_SECONDS", "0"],
  ["LEASE_SECONDS", "soon"],
  ["HTTP_ADDRESS", ":99999"],
  ["CSI_DRIVER_NAME", "a/b"],
  ["LOG_LEVEL", "loud"],
  ["KUBECONFIG", "/no/such/file"],
  ["KUBECONFIG", ""],
])("%s=%j exits 2 and names the variable", async (variable, value) => {
  const { code, stderr } = await runStowage([], { KUBECONFIG, [variable]: value });
  expect(code).toBe(2);
  expect(stderr).toContain(variable);
});

test("a broken kubeconfig is named, but not quoted", async () => {
  const broken = join(folder, "broken");
  writeFileSync(broken, "users:\n- user:\n    token: hunter2\n  : [");
  const { code, stderr } = await runStowage([], { KUBECONFIG: broken });
  expect([code, stderr.includes(broken), stderr.includes("hunter2")]).toEqual([2, true, false]);
});

test("a port that is taken exits 2", async () => {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const result = await runStowage([], { KUBECONFIG, HTTP_ADDRESS: `127.0.0.1:${server.address().port}` });
  server.close();
  expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining("HTTP_ADDRESS") });
});

test.each([[["frobnicate"]], [["--frobnicate"]], [["run", "extra"]], [["constructor"]]])(
  "%j is bad usage",
  async (args) => {
    expect((await runStowage(args, { KUBECONFIG })).code).toBe(2);
  },
);

test.each([
  ["--version", manifest.version],
  ["-version", manifest.version],
  ["version", manifest.version],
  ["-help", "Usage: stowage [COMMAND]"],
  ["help", "Usage: stowage [COMMAND]"],
  ["help --help", "Usage: stowage [COMMAND]"],
  ["help doctor", "Usage: stowage doctor"],
  ["NODE -h", "Usage: stowage node"],
  ["-id=example.org/one -help", "Usage: stowage run"],
])("stowage %s prints %s", async (line, start) => {
  const { code, stdout } = await runStowage(line.split(" "));
  expect([code, stdout.slice(0, start.length)]).toEqual([0, start]);
});

test.each([
  ["docter", "Did you mean doctor?"],
  ["help improt", "Did you mean import?"],
  ["audit --al", "Did you mean --all?"],
  ["doctor -o yaml", "text or json"],
  ["import disk --claim a/b", "--class"],
  ["-id kubernetes.io/glusterfs", "PROVISIONER_NAME"],
  ["run --kubeconfig=/no/such/file", "/no/such/file"],
])("stowage %s exits 2 and says %s", async (line, words) => {
  expect(await runStowage(line.split(" "))).toEqual({ code: 2, stdout: "", stderr: expect.stringContaining(words) });
});

test("bash completes commands, flags and their values", async () => {
  const { stdout: script } = await runStowage(["completion", "bash"]);
  const complete = async (...words) => {
    const tab = 'COMP_WORDS=(stowage "$@"); COMP_CWORD=$#; _stowage; echo "${COMPREPLY[*]}"';
    return (await runCommand("bash", ["-c", `${script}\n${tab}`, "bash", ...words])).stdout.trim();
  };
  expect(await complete("im")).toBe("import");
  expect(await complete("help", "c")).toBe("csi completion");
  expect(await complete("audit", "--all", "--acc")).toBe("--accept --accept-tag");
  expect(await complete("import", "disk", "--volume-mode", "")).toBe("Filesystem Block");
  expect(await complete("doctor", "-o", "j")).toBe("json");
  expect(await complete("doctor", "--kubeconfig", "")).toBe("");
});

test("KUBECONFIG is a list, as for kubectl, and an unreachable API server means alive but not ready", async () => {
  const second = writeKubeconfig(join(folder, "second"), nowhere, "from-second");
  writeFileSync(join(folder, "empty"), "");
  const stowage = startController({
    KUBECONFIG: `${join(folder, "absent")}:${join(folder, "empty")}:${KUBECONFIG}:${second}`,
  });
  expect(JSON.parse(await stowage.logged(/started/)).namespace).toBe("from-context");
  await stowage.logged(/ECONNREFUSED/);

  expect(await stowage.http("/readyz")).toMatchObject({ status: 503, text: expect.stringContaining("ECONNREFUSED") });
  expect((await stowage.http("/healthz")).status).toBe(200);
  expect(await stowage.stop()).toBe(0);
});
