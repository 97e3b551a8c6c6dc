// Builds the Dockerfile with Buildah, which needs no daemon.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, run, VERSION } from "./project.ts";

export interface Image {
  /** `target` is a name with its transport, such as `docker://HOST/NAME:TAG`. */
  copyTo(target: string): void;
  /** Runs a program in the image, and returns its output. */
  output(...command: string[]): string;
  remove(): void;
}

export function buildImage(scratch: string, baseImage: string | undefined): Image {
  const idFile = join(scratch, "image-id");
  const flags = [
    `--iidfile=${idFile}`,
    `--label=org.opencontainers.image.version=${VERSION}`,
    ...(baseImage ? [`--build-arg=NODE_IMAGE=${baseImage}`] : []),
  ];
  execFileSync("buildah", ["build", ...flags, ROOT], { stdio: ["ignore", 2, 2] });
  const id = readFileSync(idFile, "utf8").replace("sha256:", "");
  const container = run("buildah", "from", id).trim();
  return {
    copyTo: (target) => void run("buildah", "push", "--quiet", id, target),
    output: (...command) => run("buildah", "run", container, "--", ...command),
    remove() {
      run("buildah", "rm", container);
      run("buildah", "rmi", id);
    },
  };
}
