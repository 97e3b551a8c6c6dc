import type { DiskFsType } from "../access/file-systems.ts";
import { Failure } from "../base/failure.ts";
import { formatQuantity, MIB } from "../base/quantity.ts";
import { attempt, attemptOnHost, CHECK_KERNEL_LOG, failed, run } from "./command.ts";
import { isWriteProtected, sizeOf, type Device, type HeldDevice } from "./devices.ts";
import { MountTable, type Mount } from "./mount-table.ts";
import { MOUNT_TIMEOUT_MS, mountFileSystem, unmount } from "./mounts.ts";

/** A file system leaves the end of its disk unused if that is too small for a group of blocks with its own tables. */
const UNUSABLE_TAIL = 16 * MIB;
/** Bits of e2fsck's exit code. It cannot run while another mount namespace has the file system mounted. */
const E2FSCK = { errorsLeft: 4, couldNotRun: 8 };
/** What resize2fs says when the kernel will not grow a mounted file system for this process. */
const NOT_WHILE_MOUNTED = /Permission denied to resize/;

interface DiskMount {
  fsType: DiskFsType;
  options: readonly string[];
  readOnly: boolean;
}

/** Checks a file system, mounts it, and takes up any room that its disk gained while it was not mounted. */
export async function mountDisk(device: HeldDevice, path: string, wanted: DiskMount): Promise<void> {
  if (wanted.readOnly) return mount(device, path, wanted);
  if (wanted.fsType === "xfs") return mount(device, path, wanted).then(() => growXfs(path));

  const isMounted = (await MountTable.read()).hasFileSystemOn(device.number);
  const isChecked = !isMounted && (await checkExt(device));
  await mount(device, path, wanted);
  if (fills(await extSize(device), await sizeOf(device))) return;
  // Only growth that goes through the journal survives a crash, so the other kind is the last resort.
  const exit = await attempt("resize2fs", [device.path]);
  if (exit.code === 0) return;
  if (!NOT_WHILE_MOUNTED.test(exit.stderr)) throw failed("resize2fs", exit, { fix: CHECK_KERNEL_LOG });
  if (!isChecked) return;
  await unmount(path);
  // resize2fs insists on a full check first.
  if (await checkExt(device, "-f")) {
    await device.confirm();
    await run("resize2fs", [device.path], { fix: repairAdvice(device) });
  }
  await mount(device, path, wanted);
}

async function mount(device: HeldDevice, path: string, { fsType, options, readOnly }: DiskMount): Promise<void> {
  const journalAdvice = (await isWriteProtected(device))
    ? " A disk that was not unmounted cleanly must be attached for writing once, to replay its journal."
    : "";
  await device.confirm();
  await mountFileSystem(path, {
    fsType,
    source: device.path,
    // A disk and its copy have the same UUID, and xfs would mount only one of them.
    options: [...(fsType === "xfs" ? ["nouuid"] : []), ...options, ...(readOnly ? ["ro"] : [])],
    fix: `Check the mount options against ${fsType}, and that the node's kernel is as new as the file system; its log names what is at fault.${journalAdvice}`,
  });
  await device.confirm();
}

function repairAdvice({ path }: Device): string {
  return `Repair the file system with "e2fsck ${path}" on the node.`;
}

/** Resolves with whether the check could run. */
export async function checkExt(device: HeldDevice, ...flags: string[]): Promise<boolean> {
  await device.confirm();
  const exit = await attempt("e2fsck", ["-p", ...flags, device.path]);
  if (exit.code & E2FSCK.errorsLeft) throw failed("e2fsck", exit, { fix: repairAdvice(device) });
  return exit.code < E2FSCK.couldNotRun;
}

function fills(fileSystemBytes: number, deviceBytes: number): boolean {
  return deviceBytes - fileSystemBytes <= UNUSABLE_TAIL;
}

async function extSize(device: Device): Promise<number> {
  const header = await run("dumpe2fs", ["-h", device.path], { fix: repairAdvice(device) });
  const field = (name: string): number => Number(new RegExp(`^${name}:\\s+(\\d+)`, "m").exec(header)?.[1]);
  return field("Block count") * field("Block size");
}

async function xfsSize(path: string): Promise<number> {
  const geometry = await run("xfs_growfs", ["-n", path], { fix: CHECK_KERNEL_LOG });
  const [, blockSize, blocks] = /^data\s*=\s*bsize=(\d+)\s+blocks=(\d+)/m.exec(geometry) ?? [];
  return Number(blockSize) * Number(blocks);
}

async function growXfs(path: string): Promise<void> {
  await run("xfs_growfs", ["-d", path], { fix: CHECK_KERNEL_LOG });
}

/** Grows a mounted file system to fill its device, and reads its size back. */
export async function growMounted(device: HeldDevice, { fsType, path }: Mount): Promise<void> {
  await device.confirm();
  if (fsType === "btrfs") return growBtrfs(path);
  await (fsType === "xfs" ? growXfs(path) : growExt(device, fsType));
  const [has, room] = [await (fsType === "xfs" ? xfsSize(path) : extSize(device)), await sizeOf(device)];
  if (fills(has, room)) return;
  throw new Failure("Refused", `${fsType} has grown to only ${formatQuantity(has)} of ${formatQuantity(room)}`, {
    fix: CHECK_KERNEL_LOG,
  });
}

/** Only kubelet makes btrfs, with the host's own tools. The kernel grows it at once and wholly, or not at all. */
async function growBtrfs(path: string): Promise<void> {
  const exit = await attemptOnHost("btrfs", ["filesystem", "resize", "max", path], MOUNT_TIMEOUT_MS);
  if (exit.code !== 0) throw failed("btrfs", exit, { fix: `Install btrfs-progs on the node. ${CHECK_KERNEL_LOG}` });
}

async function growExt(device: Device, fsType: string): Promise<void> {
  const exit = await attempt("resize2fs", [device.path]);
  if (exit.code === 0) return;
  const fix = NOT_WHILE_MOUNTED.test(exit.stderr)
    ? `Growing a mounted ${fsType} needs CAP_SYS_RESOURCE. Grant it to the node plugin, or stop the workload: the file system also grows when it is next mounted.`
    : CHECK_KERNEL_LOG;
  throw failed("resize2fs", exit, { fix });
}
