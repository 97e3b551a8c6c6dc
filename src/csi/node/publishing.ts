import type { Call } from "../../backends/backend.ts";
import { setWriteProtection } from "../../host/devices.ts";
import { faultOf } from "../../host/health.ts";
import { MountTable, type Mount } from "../../host/mount-table.ts";
import { bind, bindReadOnly, rawDeviceOf, unbind, unmount } from "../../host/mounts.ts";
import { Refusal } from "../transport/status.ts";
import type { Source } from "./source.ts";
import { describe, hasMode, isRawStaging, requireStaged, usersOf } from "./staging.ts";

interface Publication {
  staging: string;
  target: string;
  readOnly: boolean;
  /** No other workload on the node may have the volume. */
  exclusive: boolean;
}

export async function publish(source: Source, wanted: Publication, call: Call): Promise<void> {
  const { target, readOnly } = wanted;
  const staged = await requireStaged(source, wanted.staging, call);
  const table = await MountTable.read();
  const existing = table.at(target);
  if (existing && !((await source.shows(existing)) && hasMode(existing, wanted))) {
    throw new Refusal(
      "ALREADY_EXISTS",
      `${target} already holds ${describe(existing)}, which is not what was asked for`,
      "Unpublish it first.",
    );
  }
  if (existing && !(await faultOf(existing))) return;

  // Leftovers of an interrupted call go first, so that they are not taken for another user.
  await unmount(target, { lazy: true });
  await unbind(target);
  const [other] = await usersOf(staged);
  if (wanted.exclusive && other) {
    throw new Refusal(
      "FAILED_PRECONDITION",
      `the volume allows one user, and is mounted at ${other}`,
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
