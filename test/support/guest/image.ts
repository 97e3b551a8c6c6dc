// The guests' disk: Debian 12 with kubelet, and the container images that its pods need. It is built once.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "../build.ts";
import { CACHE, condaPrograms, debianPackages } from "../components.ts";
import { kubeletProgram, KUBERNETES_VERSION } from "../kubernetes-programs.ts";
import { writeImage } from "./container-images.ts";
import { BUSYBOX, SYSTEM_FILES } from "./system-files.ts";

const PACKAGES = [
  "linux-image-amd64,systemd-sysv,udev,dbus,kmod,procps,iproute2,iptables,socat,busybox-static",
  "open-iscsi,multipath-tools,e2fsprogs,xfsprogs,btrfs-progs,containerd,runc,containernetworking-plugins",
].join();

// The small initramfs and the masked units each save seconds of an emulated boot.
const SYSTEM = `
mmdebstrap --quiet --variant=apt --include="$0" --dpkgopt=force-unsafe-io --dpkgopt=force-confold \
  --setup-hook='mkdir -p $1/etc/initramfs-tools/conf.d
    printf "MODULES=list\\nCOMPRESS=gzip\\n" > $1/etc/initramfs-tools/conf.d/small
    printf "%s\\n" virtio_pci virtio_blk virtio_net crc32c_generic ext4 > $1/etc/initramfs-tools/modules' \
  bookworm system
install "$1" system/usr/local/bin/kubelet
rm -f system/etc/hostname
systemctl -q --root=system mask getty-static getty@tty1 serial-getty@ttyS0 ldconfig e2scrub_reap \
  systemd-journal-catalog-update apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer`;

const CONTAINERS = `
mmdebstrap --quiet --variant=essential --include="$0" --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' trixie plugin
mkdir -p plugin/opt/node/bin plugin/opt/node/lib busybox/bin busybox/tmp
cp "$1" plugin/opt/node/bin/; ln -s /opt/node/bin/node plugin/usr/local/bin/node
ldd "$1" | grep -o "\${1%/bin/node}/[^ ]*" | xargs cp -L -t plugin/opt/node/lib
cp system/bin/busybox busybox/bin/; chroot busybox /bin/busybox --install -s /bin`;

// The guest's own containerd unpacks the images here, at this machine's speed.
const DISK = `
systemctl -q --root=system enable lab-network lab-shell kubelet
unshare --mount --net --pid --fork sh -ec '
  mount --rbind system system; mount -t proc proc system/proc; mount --rbind /dev system/dev
  chroot system containerd >containerd.log 2>&1 &
  for image in busybox plugin; do chroot system ctr --connect-timeout 60s -n k8s.io images import - <$image.tar; done
  kill $!; wait'
cp system/boot/vmlinuz-* kernel; cp system/boot/initrd.img-* initramfs
mke2fs -q -t ext4 -d system disk 6G
rm -r system plugin busybox *.tar *.layout`;

/** The Debian packages that the Dockerfile adds to its base image. */
function pluginPackages() {
  const [, listed] = /--no-install-recommends \\\n(.*)/.exec(readFileSync(join(ROOT, "Dockerfile"), "utf8"));
  return listed.trim().split(" ").join();
}

/** Returns the paths of `disk`, `kernel` and `initramfs`, and the layers of Stowage's image that are on that disk. */
export function installGuestImage() {
  debianPackages(["qemu-system-x86", "qemu-utils", "mmdebstrap", "systemd", "e2fsprogs", "socat"]);
  const recipe = [PACKAGES, SYSTEM, CONTAINERS, DISK, SYSTEM_FILES, pluginPackages(), KUBERNETES_VERSION];
  const folder = join(CACHE, `guest-${createHash("sha256").update(JSON.stringify(recipe)).digest("hex").slice(0, 12)}`);
  if (!existsSync(folder)) build(folder);
  const [disk, kernel, initramfs, layers] = ["disk", "kernel", "initramfs", "layers"].map((one) => join(folder, one));
  return { disk, kernel, initramfs, pluginLayers: JSON.parse(readFileSync(layers, "utf8")) };
}

function build(folder) {
  const kubelet = kubeletProgram();
  const { node } = condaPrograms("node-24", ["nodejs=24"], ["node"], { usePath: false });
  console.error(`Building the guests' disk into ${folder}`);
  const cwd = `${folder}.building`;
  rmSync(cwd, { recursive: true, force: true });
  mkdirSync(cwd, { recursive: true });
  // The mounts that mmdebstrap makes end with its namespace, even if the build is interrupted.
  const shell = (...args) =>
    execFileSync("unshare", ["--mount", "sh", "-ec", ...args], { cwd, stdio: ["ignore", 2, 2] });

  shell(SYSTEM, PACKAGES, kubelet);
  for (const [path, text] of Object.entries(SYSTEM_FILES)) {
    mkdirSync(dirname(join(cwd, "system", path)), { recursive: true });
    rmSync(join(cwd, "system", path), { force: true });
    writeFileSync(join(cwd, "system", path), text);
  }
  shell(CONTAINERS, pluginPackages(), node);
  const pack = (name, tag, config) =>
    writeImage(join(cwd, `${name}.tar`), { names: [tag], folder: join(cwd, name), config });
  pack("busybox", BUSYBOX, { Env: ["PATH=/bin"], Cmd: ["sleep", "86400"] });
  writeFileSync(join(cwd, "layers"), JSON.stringify(pack("plugin", "localhost/stowage-base:lab", {})));
  shell(DISK);
  renameSync(cwd, folder);
}
