// Mounts a file system that other nodes read too. A read-only mount would still replay the journal, and two nodes that
// do so at once corrupt it. Without a replay, a copy of a volume in use lacks the files that were written last.
import type { DiskFsType } from "../access/file-systems.ts";
import { sleep } from "../base/async.ts";
import { onlyFailure } from "../base/failure.ts";
import { isWriteProtected, setWriteProtection, type HeldDevice, type Wait } from "./devices.ts";
import { mountDisk } from "./file-systems.ts";
import { MountTable } from "./mount-table.ts";
import { unmount } from "./mounts.ts";

/** Each look is a mount that fails, and leaves lines in the kernel's log. */
const BETWEEN_LOOKS_MS = 1_000;
/** ext3 and ext4 refuse these in a mount that does not load the journal. */
const JOURNAL_OPTION = /^(commit=|data=|data_err=|journal_)/;

interface SharedMount {
  fsType: DiskFsType;
  options: readonly string[];
  /** The controller's word on who may replay the journal. */
  journal?: string;
}

export async function mountForReaders(
  device: HeldDevice,
  path: string,
  { fsType, options, journal }: SharedMount,
  { waitMs, signal }: Wait,
): Promise<void> {
  const mount = (flags: readonly string[]): Promise<void> =>
    mountDisk(device, path, { fsType, options: flags, readOnly: true });
  // A second mount joins the first, which has dealt with the journal.
  if ((await MountTable.read()).hasFileSystemOn(device.number)) return mount(options);

  const mountOnce = (): Promise<void> => mount([]).then(() => unmount(path));
  // Linux refuses to mount a write-protected disk whose journal needs a replay.
  const isClean = async (): Promise<boolean> => (await mountOnce().catch(onlyFailure)) === undefined;
  const wasProtected = await isWriteProtected(device);
  await setWriteProtection(device, true);
  try {
    if (journal === "replay" && !(await isClean())) {
      await setWriteProtection(device, false);
      if (!(await isWriteProtected(device))) await mountOnce();
      await setWriteProtection(device, true);
    }
    // The node that came first may never mount the disk, so this wait has a limit.
    const deadline = performance.now() + (journal === "wait" ? waitMs : 0);
    while (performance.now() < deadline && !(await isClean())) await sleep(BETWEEN_LOOKS_MS, signal);
    await mount([...options.filter((option) => !JOURNAL_OPTION.test(option)), "norecovery"]);
  } finally {
    // Such a mount writes nothing later, and a writer may follow it on the same attachment. The controller speaks of
    // the journal only for a writable one, so a protection that was found there is what a crash has left.
    if (!wasProtected || journal) await setWriteProtection(device, false);
  }
}
