// Stands in for the Dockerfile's base image, which is in no package registry: Debian 13 with conda-forge's Node 24.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { CACHE, condaPrograms, debianPackages, installAlone } from "./components.ts";

const DEBIAN = join(CACHE, "debian-13-with-node-24.tar");

// This Node looks for OpenSSL's settings where it was installed, so every user has to be able to look into /root.
const INSTALL = `[ -e "$1" ] && exit
unshare --mount mmdebstrap --quiet --variant=apt --format=tar --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --customize-hook="chmod 755 \\$1/root; mkdir -p \\$1/usr/local/lib; cp -a $2/bin/node $2/bin/npm \\$1/usr/local/bin
    cp -a $2/lib/node_modules \\$1/usr/local/lib; ldd $2/bin/node | grep -o '$2/[^ ]*' | xargs cp -L -t \\$1/usr/local/lib" \
  trixie "$1.building"
mv "$1.building" "$1"`;

// The npm in it uses this machine's registry, and trusts what this machine's does.
const BUILD = `container=$(buildah from scratch)
buildah add -q $container "$1" /
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin --env npm_config_registry="$2" $container
if [ "$3" ]; then buildah copy -q $container "$3" /etc/ca.pem; buildah config --env NODE_EXTRA_CA_CERTS=/etc/ca.pem $container; fi
buildah commit -q --rm $container "$0"`;

export function installBaseImage() {
  debianPackages(["mmdebstrap", "buildah"]);
  const { node } = condaPrograms("node-24", ["nodejs=24"], ["node"], { usePath: false });
  if (!existsSync(DEBIAN)) installAlone(INSTALL, [DEBIAN, join(node, "../..")]);
}

/** Gives the sandbox's Buildah the image, and resolves with its name. */
export async function addBaseImage(box) {
  const name = "localhost/base:test";
  const registry = execFileSync("npm", ["config", "get", "registry"], { encoding: "utf8" }).trim();
  await box.shell(BUILD, name, DEBIAN, registry, process.env.NODE_EXTRA_CA_CERTS ?? "");
  return name;
}
