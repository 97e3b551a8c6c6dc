import { execFile } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { CACHE, condaPrograms } from "./components.ts";
import { startPlugin } from "./csi.ts";

const VERSION = "v5.4.0";
const SANITY = join(CACHE, `csi-sanity-${VERSION}`, "csi-sanity");

export async function installSanity() {
  if (existsSync(SANITY)) return;
  const { go } = condaPrograms("go", ["go"], ["go"]);
  const env = { ...process.env, GOBIN: dirname(SANITY), CGO_ENABLED: "0" };
  await promisify(execFile)(go, ["install", `github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity@${VERSION}`], {
    env,
  });
}

/** Runs csi-sanity in the sandbox, on `stowage csi` and `stowage node`. `storage` is as csi-backends.ts gives it. */
export async function expectSanity(box, storage, expect, skips = []) {
  await installSanity();
  const controller = await startPlugin(box, "csi", storage.variables);
  const node = await startPlugin(box, "node", storage.nodeVariables);
  const parameters = join(box.folder, "parameters.yaml");
  writeFileSync(parameters, JSON.stringify(storage.parameters));

  const report = await box
    .run(
      SANITY,
      `--csi.endpoint=unix://${node.socket}`,
      `--csi.controllerendpoint=unix://${controller.socket}`,
      `--csi.testvolumeparameters=${parameters}`,
      `--csi.testvolumesize=${2 ** 30}`,
      `--csi.mountdir=${box.folder}/target`,
      `--csi.stagingdir=${box.folder}/staging`,
      "--ginkgo.no-color",
      "--ginkgo.seed=1",
      ...skips,
    )
    .catch(({ stdout, stderr }) => stdout + stderr);
  expect(report).toMatch(/SUCCESS! -- \d\d Passed \| 0 Failed/);
  expect(await storage.server.volumes()).toEqual([]);
  expect(box.mounts()).toEqual([]);
}
