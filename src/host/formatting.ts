// The tools' defaults follow the newest kernels, but every node of the cluster has to be able to mount the result.
import { release } from "node:os";
import { DISK_FS_TYPES, type DiskFsType } from "../access/file-systems.ts";
import { Failure } from "../base/failure.ts";
import { isAtLeast, oldestOf, parseKernel, type Kernel } from "../base/kernel.ts";
import { CHECK_KERNEL_LOG, run } from "./command.ts";
import type { HeldDevice } from "./devices.ts";
import { probe } from "./probe.ts";

const EXT3_FEATURES = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,sparse_super,large_file";
const EXT_FEATURES = {
  ext3: EXT3_FEATURES,
  ext4: `${EXT3_FEATURES},extent,64bit,flex_bg,huge_file,dir_nlink,extra_isize,metadata_csum`,
};
/** Smaller inodes have no room for time stamps after 2038, and older releases of mke2fs choose them for small disks. */
const EXT_INODE_BYTES = "256";

/** The xfs features that are newer than RHEL 7's kernel, with the flag that takes each, and the first kernel for it. */
const XFS_FEATURES: readonly { name: string; flag: string; since: Kernel }[] = [
  { name: "sparse", flag: "-i", since: [4, 16] },
  { name: "reflink", flag: "-m", since: [4, 16] },
  // Linux mounts these two from 5.10 and calls them stable from 5.15. RHEL 9 makes them by default on its 5.14.
  { name: "bigtime", flag: "-m", since: [5, 14] },
  { name: "inobtcount", flag: "-m", since: [5, 14] },
  { name: "nrext64", flag: "-i", since: [6, 5] },
  // Older kernels mount this one too, but mkfs.xfs did not make it by default before release 6.5.
  { name: "rmapbt", flag: "-m", since: [6, 5] },
];

export interface Formatting {
  /** Absent: whatever the disk has, and ext4 for a blank one. */
  fsType?: DiskFsType;
  readOnly: boolean;
  /** Nothing has ever been stored in this volume, so bytes on it are what the storage's last user left. */
  isNew: boolean;
  /** The version of the oldest kernel in the cluster, if the controller knows it. */
  oldestKernel?: string;
  /** The plugin runs the host's own mkfs, as under Nomad, and not that of its image. */
  hasHostTools: boolean;
}

/** Resolves with the type of the disk's file system, which it makes if the disk has nothing to lose. */
export async function ensureFormatted(device: HeldDevice, wanted: Formatting): Promise<DiskFsType> {
  const { fsType, readOnly, isNew } = wanted;
  const contents = await probe(device);
  if (contents.kind === "formatted") {
    const found = DISK_FS_TYPES.find((type) => type === contents.type);
    if (found && found === (fsType ?? found)) return found;
    const remedy = found
      ? `Recreate the PV with the file system type ${found}, as a PV's type cannot be edited. Under Nomad, set the volume's fs_type to ${found}`
      : "Use it as a raw block volume";
    throw new Failure("Refused", `${device.path} holds ${contents.type}, not ${fsType ?? "ext4, ext3 or xfs"}`, {
      fix: `Nothing was written. ${remedy}.`,
    });
  }
  if (contents.kind === "unrecognised" && !isNew) {
    throw new Failure("Refused", `${device.path} holds data but no known file system, so it was not formatted`, {
      fix: `Repair it with fsck. If the data is of no use, run mkfs on ${device.path} yourself.`,
    });
  }
  if (readOnly) {
    throw new Failure("Refused", `${device.path} is blank, and a read-only volume is never formatted`, {
      fix: "Mount it for writing once.",
    });
  }
  const type = fsType ?? "ext4";
  const flags = type === "xfs" ? xfsFlags(wanted) : ["-m0", "-I", EXT_INODE_BYTES, "-O", EXT_FEATURES[type]];
  const fix =
    type === "xfs"
      ? `xfs needs a volume of at least 300Mi, and xfsprogs 5.10 or later. ${CHECK_KERNEL_LOG}`
      : CHECK_KERNEL_LOG;
  await device.confirm();
  await run(`mkfs.${type}`, ["-q", ...flags, device.path], { fix });
  return type;
}

function xfsFlags({ oldestKernel, hasHostTools }: Formatting): string[] {
  // The node's own kernel counts too, because it may have been downgraded since the disk was attached.
  const kernel = oldestOf([oldestKernel, release()].map(parseKernel));
  // A host's mkfs.xfs may be too old to know nrext64, and its default suits that host's kernel.
  const named = XFS_FEATURES.filter(({ name }) => name !== "nrext64" || !hasHostTools);
  return named.flatMap(({ name, flag, since }) => [flag, `${name}=${kernel && isAtLeast(kernel, since) ? 1 : 0}`]);
}
