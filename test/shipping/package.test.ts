import { existsSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { ROOT } from "../support/build.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { kubernetesPrograms } from "../support/kubernetes-programs.ts";
import { runCommand } from "../support/process.ts";
import { deploy, volumeIdOf } from "../support/rig.ts";
import { copyOfProject, kustomize, newFolder, succeed, userEnvironment } from "./tools.ts";

const SLOW_REGISTRY_MS = 600_000;
const npm = (cwd, ...args) =>
  succeed("npm", [...args, "--prefer-offline", "--no-audit", "--no-fund"], { cwd, env: userEnvironment() });

let cluster;
beforeAll(async () => {
  const controlPlane = await startControlPlane();
  cluster = controlPlane.info;
  return () => controlPlane.stop();
});

async function expectProvisioning(program) {
  const rig = await deploy(cluster, { start: false });
  try {
    await rig.start({}, { command: [program] });
    const { pv } = await rig.provision();
    expect(rig.sim.volumes()).toMatchObject([{ id: volumeIdOf(pv) }]);
  } finally {
    await rig.close();
  }
}

async function expectWorkingInstall(prefix) {
  const options = { cwd: prefix, env: { PATH: `${join(prefix, "bin")}:${dirname(process.execPath)}` } };
  expect(await succeed("stowage", ["--version"], options)).toBe(`${manifest.version}\n`);
  const help = await succeed(kubernetesPrograms().kubectl, ["stowage", "--help"], options);
  const commands = [...help.matchAll(/^ {2}(\w+) /gm)].map(([, name]) => name);
  expect(commands).toEqual(expect.arrayContaining(["run", "node", "import"]));
  for (const command of commands) {
    expect(await succeed("stowage", [command, "--help"], options)).toContain("Usage: stowage");
  }
  const unconfigured = await runCommand("stowage", [], options);
  expect(unconfigured).toMatchObject({ code: 2, stderr: expect.stringContaining("KUBECONFIG") });
  await expectProvisioning(join(prefix, "bin/stowage"));

  const installed = realpathSync(join(prefix, "lib/node_modules/stowage"));
  expect(installed).toContain(realpathSync(prefix));
  expect(manifest.files.filter((folder) => !existsSync(join(installed, folder)))).toEqual([]);
  expect(await kustomize(join(installed, "manifests"))).toEqual(await kustomize(join(ROOT, "manifests")));
}

test("it works when installed from npm pack", { timeout: SLOW_REGISTRY_MS }, async () => {
  const [source, prefix] = [copyOfProject(), newFolder()];
  symlinkSync(join(ROOT, "node_modules"), join(source, "node_modules"));
  const tarball = (await npm(source, "pack", "--silent", "--pack-destination", prefix)).trim();
  rmSync(source, { recursive: true });
  await npm(prefix, "install", "--global", "--prefix", prefix, `./${tarball}`);
  await expectWorkingInstall(prefix);
});

test("it works when packed from a git URL", { timeout: SLOW_REGISTRY_MS }, async () => {
  const [source, prefix] = [copyOfProject(), newFolder()];
  const commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@example.org commit -qm test";
  await succeed("sh", ["-c", commit], { cwd: source });
  const tarball = (await npm(prefix, "pack", "--silent", `git+file://${source}`)).trim();
  rmSync(source, { recursive: true });
  await npm(prefix, "install", "--global", "--prefix", prefix, `./${tarball}`);
  await expectWorkingInstall(prefix);
});
