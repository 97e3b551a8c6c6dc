import { Failure } from "../base/failure.ts";
import { MIB } from "../base/quantity.ts";
import { attempt, failed, run } from "./command.ts";
import { sizeOf, type Device } from "./devices.ts";
import { MountTable, type Mount } from "./mount-table.ts";
import { mountFileSystem } from "./mounts.ts";
import { probe } from "./probe.ts";

export const DISK_FS_TYPES = ["ext4", "ext3", "xfs"] as const;
export type DiskFsType = (typeof DISK_FS_TYPES)[number];

const FORMAT_FLAGS: Record<DiskFsType, string[]> = { ext4: ["-q", "-m0"], ext3: ["-q", "-m0"], xfs: ["-q"] };
/** resize2fs leaves a tail unused when it is too small for a block group's own tables. */
const EXT4_UNUSABLE_TAIL = 16 * MIB;
/** From this exit code up, e2fsck has left errors unrepaired. */
const E2FSCK_FAILED = 4;
const CHECK_KERNEL_LOG = "Check the node's kernel log.";

export interface DiskMount {
  /** Absent: whatever the disk has, and ext4 for a blank one. */
  fsType?: DiskFsType;
  options: readonly string[];
  readOnly: boolean;
}

/** Formats a blank disk, mounts it, and takes up any room that it gained while it was not mounted. */
export async function mountDisk(device: Device, path: string, wanted: DiskMount): Promise<void> {
  const fsType = await ensureFormatted(device, wanted);
  const isMounted = (await MountTable.read()).hasFileSystemOn(device.number);
  if (fsType !== "xfs" && !wanted.readOnly && !isMounted) await checkAndGrowExt4(device);
  await mountFileSystem(path, {
    fsType,
    source: device.path,
    // A disk and its copy have the same UUID, and xfs would mount only one of them.
    options: [...(fsType === "xfs" ? ["nouuid"] : []), ...wanted.options, ...(wanted.readOnly ? ["ro"] : [])],
    fix: `Check the mount options against ${fsType}; the node's kernel log names the one at fault.`,
  });
  if (fsType === "xfs" && !wanted.readOnly) await growXfs(path);
}

async function ensureFormatted(device: Device, { fsType, readOnly }: DiskMount): Promise<DiskFsType> {
  const contents = await probe(device);
  if (contents.kind === "formatted") {
    const found = DISK_FS_TYPES.find((type) => type === contents.type);
    if (found && found === (fsType ?? found)) return found;
    throw new Failure("Refused", `${device.path} holds ${contents.type}, not ${fsType ?? "ext4, ext3 or xfs"}`, {
      fix: `Nothing was written. ${found ? `Set the volume's file system type to ${found}` : "Use it as a raw block volume"}.`,
    });
  }
  if (readOnly) {
    throw new Failure("Refused", `${device.path} is blank, and a read-only volume is never formatted`, {
      fix: "Mount it for writing once.",
    });
  }
  const type = fsType ?? "ext4";
  const fix = type === "xfs" ? `xfs needs a volume of at least 300Mi. ${CHECK_KERNEL_LOG}` : CHECK_KERNEL_LOG;
  await run(`mkfs.${type}`, [...FORMAT_FLAGS[type], device.path], { fix });
  return type;
}

async function checkAndGrowExt4(device: Device): Promise<void> {
  const fix = `Repair the file system with "e2fsck ${device.path}" on the node.`;
  const header = await run("dumpe2fs", ["-h", device.path], { fix });
  const field = (name: string): number => Number(new RegExp(`^${name}:\\s+(\\d+)`, "m").exec(header)?.[1]);
  const hasRoom = (await sizeOf(device)) - field("Block count") * field("Block size") > EXT4_UNUSABLE_TAIL;
  // resize2fs insists on a full check first.
  const exit = await attempt("e2fsck", ["-p", ...(hasRoom ? ["-f"] : []), device.path]);
  if (exit.code >= E2FSCK_FAILED) throw failed("e2fsck", exit, { fix });
  if (hasRoom) await run("resize2fs", [device.path], { fix });
}

async function growXfs(path: string): Promise<void> {
  await run("xfs_growfs", ["-d", path], { fix: CHECK_KERNEL_LOG });
}

/** Grows a mounted file system to fill its device. */
export async function growMounted(device: Device, mount: Mount): Promise<void> {
  if (mount.fsType === "xfs") return growXfs(mount.path);
  await run("resize2fs", [device.path], {
    fix: "Growing a mounted ext4 needs CAP_SYS_RESOURCE. Grant it to the node plugin, or stop the workload: the file system also grows when it is next mounted.",
  });
}
