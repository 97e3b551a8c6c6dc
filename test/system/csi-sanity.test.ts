import { execFile } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, test } from "vitest";
import { CACHE, condaPrograms, skipUnlessRoot } from "../support/components.ts";
import { engineBehind, heketiBehind } from "../support/csi-backends.ts";
import { startPlugin } from "../support/csi.ts";
import { startSandbox } from "../support/sandbox.ts";

const VERSION = "v5.4.0";
const SANITY = join(CACHE, `csi-sanity-${VERSION}`, "csi-sanity");

async function installSanity() {
  if (existsSync(SANITY)) return;
  const { go } = condaPrograms("go", ["go"], ["go"]);
  const env = { ...process.env, GOBIN: dirname(SANITY), CGO_ENABLED: "0" };
  await promisify(execFile)(go, ["install", `github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity@${VERSION}`], {
    env,
  });
}

describe.skipIf(skipUnlessRoot)("csi-sanity", { timeout: 400_000 }, () => {
  beforeAll(installSanity);

  test.concurrent.for([
    ["oVirt", engineBehind, []],
    // A Gluster volume is attached to nothing, so no node is ever looked up.
    ["Gluster", heketiBehind, ["--ginkgo.skip=should fail when the node does not exist"]],
  ])("passes for %s", async ([, startStorage, skips], { expect, onTestFinished }) => {
    const box = await startSandbox();
    let storage;
    onTestFinished(() => box.stop().then(() => storage?.stop()));
    storage = await startStorage(box);
    // Stopping each real Gluster volume would take longer than all the rest. They end with the sandbox.
    delete storage.server.hooks.delete;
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
    expect(storage.server.volumes()).toEqual([]);
    expect(box.mounts()).toEqual([]);
  });
});
