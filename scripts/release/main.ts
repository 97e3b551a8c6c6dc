// Makes everything that a release consists of, with the version in package.json, and pushes the image and the chart.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { messageOf } from "../../src/base/failure.ts";
import { stampChart } from "./chart.ts";
import { buildImage, type Image } from "./image.ts";
import { renderManifests } from "./manifests.ts";
import { chartRepository, imageRepository, isInstalled, run, VERSION } from "./project.ts";
import { describeContents } from "./sbom.ts";

const BAD_USAGE = 2;
/** A host, perhaps with a port, and then any path. */
const REGISTRY = /^[\w.-]+(:\d+)?(\/[a-z\d]+([._-]+[a-z\d]+)*)*$/;

const command = new Command("npm run release --")
  .description(`Builds Stowage ${VERSION}. It needs buildah, helm and kubectl, and no Docker engine.`)
  .option("--push <REGISTRY>", "also push the image and the chart there, such as to registry.example.org/storage")
  .option("--base-image <IMAGE>", "a Debian image with Node and npm, in place of the Dockerfile's")
  .option("--out <FOLDER>", "where to write the files", "release")
  .exitOverride(({ exitCode }) => process.exit(exitCode && BAD_USAGE))
  .parse();
const options = command.opts<{ push?: string; baseImage?: string; out: string }>();
const registry = options.push?.trim().replace(/^(oci|docker|https):\/\/|\/+$/g, "");
const repository = imageRepository(registry);
// npm runs a script in the project's folder, wherever its user is.
const out = resolve(process.env.INIT_CWD ?? "", options.out);

function checkBeforeBuilding(): void {
  if (registry !== undefined && !REGISTRY.test(registry)) {
    command.error(
      "--push takes the host of an HTTPS registry and a path in lower case, such as registry.example.org/storage.",
    );
  }
  const missing = ["buildah", "helm", "kubectl"].filter((program) => !isInstalled(program));
  if (missing.length > 0) command.error(`A release needs ${missing.join(" and ")} on PATH.`);
  const chart = registry && `${chartRepository(registry)}/stowage`;
  if (chart && spawnSync("helm", ["show", "chart", chart, "--version", VERSION]).status === 0) {
    command.error(
      `${chart} already has version ${VERSION}, and nodes that have pulled its image would not pull it again. Raise the version first: npm version patch`,
    );
  }
}

/** Returns the path of the chart. */
function writeFiles(scratch: string, image: Image): string {
  const name = `stowage-${VERSION}`;
  // Helm and npm both give their package this name.
  const packed = join(scratch, `${name}.tgz`);
  const files: Record<string, (path: string) => void> = {
    [`${name}-image.tar`]: (path) => image.copyTo(`oci-archive:${path}:${repository}:${VERSION}`),
    [`${name}-chart.tgz`](path) {
      run("helm", "package", stampChart(scratch, repository), "--destination", scratch);
      copyFileSync(packed, path);
    },
    [`${name}.tgz`]: () => void run("npm", "pack", "--silent", "--pack-destination", out),
    [`${name}.yaml`]: (path) => writeFileSync(path, renderManifests(scratch, repository, [])),
    [`${name}-with-node-plugin.yaml`]: (path) => writeFileSync(path, renderManifests(scratch, repository, ["node"])),
    [`${name}.cdx.json`]: (path) => writeFileSync(path, describeContents(image)),
  };
  mkdirSync(out, { recursive: true });
  const sums = Object.entries(files).map(([file, write]) => {
    const path = join(out, file);
    rmSync(path, { force: true });
    write(path);
    console.log(`Wrote ${path}`);
    return `${createHash("sha256").update(readFileSync(path)).digest("hex")}  ${file}\n`;
  });
  writeFileSync(join(out, "SHA256SUMS"), sums.join(""));
  console.log(`Wrote ${join(out, "SHA256SUMS")}`);
  return packed;
}

checkBeforeBuilding();
const scratch = mkdtempSync(join(tmpdir(), "stowage-release-"));
let image: Image | undefined;
try {
  image = buildImage(scratch, options.baseImage);
  const chart = writeFiles(scratch, image);
  if (registry) {
    // The chart goes last, so that a chart in the registry always has its image.
    image.copyTo(`docker://${repository}:${VERSION}`);
    run("helm", "push", chart, chartRepository(registry));
    console.log(`Pushed ${repository}:${VERSION} and ${chartRepository(registry)}/stowage:${VERSION}`);
  }
} catch (error) {
  const login = registry ? ` If the registry refused, run buildah login and helm registry login for it.` : "";
  console.error(`${messageOf(error)}\nThe program's own message is above.${login}`);
  process.exitCode = 1;
} finally {
  image?.remove();
  rmSync(scratch, { recursive: true, force: true });
}
