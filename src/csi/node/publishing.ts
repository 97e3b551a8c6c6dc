import { setWriteProtection } from "../../host/devices.ts";
import { MountTable, type Mount } from "../../host/mount-table.ts";
import { bind, bindReadOnly, unbind, unmount } from "../../host/mounts.ts";
import {
  describe,
  hasMode,
  isDead,
  isRawStaging,
  rawDeviceOf,
  shows,
  stage,
  stagedPath,
  type Source,
} from "./staging.ts";
import { Refusal } from "../transport/status.ts";

interface Publication {
  staging: string;
  target: string;
  readOnly: boolean;
  /** No other workload on the node may have the volume. */
  exclusive: boolean;
}

export async function publish(source: Source, wanted: Publication, signal: AbortSignal): Promise<void> {
  const { target, readOnly } = wanted;
  const staged = await liveStaging(source, wanted.staging, signal);
  const table = await MountTable.read();
  const existing = table.at(target);
  if (existing && !((await shows(existing, source)) && hasMode(existing, wanted))) {
    throw new Refusal(
      "ALREADY_EXISTS",
      `${target} already holds ${describe(existing)}, which is not what was asked for`,
      "Unpublish it first.",
    );
  }
  if (existing && !(await isDead(existing))) return;

  // Leftovers of an interrupted call go first, so that they are not taken for another user.
  await unmount(target, { lazy: true });
  await unbind(target);
  const others = (await MountTable.read()).bindsOf(staged).filter((mount) => !isRawStaging(mount));
  if (wanted.exclusive && others[0]) {
    throw new Refusal(
      "FAILED_PRECONDITION",
      `the volume allows one user, and is mounted at ${others[0].path}`,
      "Stop that workload first.",
    );
  }
  // A raw device is write-protected as a whole, so only while all of its users are readers.
  const rawDevice = await rawDeviceOf(staged);
  if (rawDevice) await setWriteProtection(rawDevice, readOnly && !hasWriter(await MountTable.read(), staged));
  const kind = rawDevice ? "file" : "folder";
  await (readOnly ? bindReadOnly(staged, target, kind) : bind(staged.path, target, kind));
}

function hasWriter(table: MountTable, staged: Mount): boolean {
  return table.alike(staged).some((mount) => !isRawStaging(mount) && hasMode(mount, { readOnly: false }));
}

/** Binding an empty staging folder would hand the workload the node's own disk. */
async function liveStaging(source: Source, folder: string, signal: AbortSignal): Promise<Mount> {
  const staged = (await MountTable.read()).at(stagedPath(source, folder));
  if (!staged || !(await shows(staged, source))) {
    throw new Refusal("FAILED_PRECONDITION", `the volume is not staged at ${folder}`, "Stage it first.");
  }
  if (!(await isDead(staged))) return staged;
  // Kubelet stages a volume only once, so a mount that has died since is renewed here.
  await stage(source, folder, signal);
  return (await MountTable.read()).at(folder) ?? staged;
}
