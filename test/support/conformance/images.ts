// Stand-ins for the images of the suite's pods, under the names that it asks for. The nodes can pull nothing.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { debianPackages } from "../components.ts";
import { writeImage } from "../guest/container-images.ts";

const BUSYBOX = `
mkdir -p "$0/bin" "$0/etc"; cd "$0"; mkdir -m 1777 tmp
cp /bin/busybox bin/; chroot . /bin/busybox --install -s /bin
echo root:x:0:0::/:/bin/sh > etc/passwd; echo root:x:0: > etc/group`;

// A few specs need options of GNU's dd. Busybox's shell would prefer its own, so dash takes its place.
const GNU_DD = `
rm bin/dd bin/sh; cp /bin/dd bin/; cp /bin/dash bin/sh
ldd /bin/dd /bin/dash | grep -o '\\s/[^ ]*' | sort -u | xargs cp -L --parents -t .`;

const IMAGES = [
  { pattern: /\/(busybox|nginx):/, config: { Cmd: ["sh"] } },
  { pattern: /\/pause:/, config: { Cmd: ["sleep", "86400"] } },
  { pattern: /\/agnhost:/, config: { Entrypoint: ["/agnhost"], Cmd: ["pause"] }, script: 'cp "$1" .' },
  { pattern: /\/(jessie-dnsutils|glibc-dns-testing):/, config: { Cmd: ["sh"] }, script: GNU_DD },
];

/** Returns the archives for `ctr images import`. */
export function writeSuiteImages(folder, { suite, agnhost }) {
  debianPackages(["busybox-static"]);
  const wanted = execFileSync(suite, ["-list-images"], { encoding: "utf8" }).trim().split("\n");
  return IMAGES.map(({ pattern, config, script = "" }, index) => {
    const root = join(folder, `image-${index}`);
    execFileSync("sh", ["-ec", `${BUSYBOX}\n${script}\nchmod -R a+rX .`, root, agnhost]);
    const names = wanted.filter((name) => pattern.test(name));
    writeImage(`${root}.tar`, { names, folder: root, config: { Env: ["PATH=/bin"], ...config } });
    return `${root}.tar`;
  });
}
