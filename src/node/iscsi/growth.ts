// Kubelet cannot grow an iSCSI volume, so the plugin does kubelet's part of an expansion, and reports it as kubelet would.
import type { V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { asFailure, Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { waitForSize } from "../../host/device-size.ts";
import { growMounted } from "../../host/file-systems.ts";
import type { Mount } from "../../host/mount-table.ts";
import { deviceOf, rawDeviceOf } from "../../host/mounts.ts";
import { patchFor, targetOf } from "../../kube/objects.ts";
import { hasStatus } from "../../kube/errors.ts";
import { CLAIMS } from "../../kube/resources.ts";
import { readClaim, resizeStage } from "../../records/claim.ts";
import { PLUGIN_REASONS } from "../../records/node-plugin.ts";
import type { NodeContext } from "../context.ts";
import { holdLun } from "./lun.ts";
import type { IscsiPV } from "./pvs.ts";

const SIZE_WAIT_MS = 30_000;

/** Resolves with whether the claim now reports its PV's size. A failure is told on the claim. */
export async function finishExpansion(context: NodeContext, pv: IscsiPV, mount: Mount): Promise<boolean> {
  const { client, recorder, names, nodeName, shutdown } = context;
  if (!pv.claim) return true;
  const [target, subject] = [targetOf(CLAIMS, pv.claim), { resource: CLAIMS, ...pv.claim }];
  const raw = await client.get<V1PersistentVolumeClaim>(target, { signal: shutdown });
  const claim = raw && readClaim(raw, { names, backendTypes: [] });
  if (!claim || claim.uid !== pv.claim.uid || claim.capacity >= pv.bytes) return true;
  if (claim.resizing?.type !== "FileSystemResizePending") return false;

  const size = formatQuantity(pv.bytes);
  try {
    await grow(pv, mount, shutdown);
    await client.patch({ ...target, subresource: "status" }, patchFor(claim, resizeStage(claim, undefined, pv.bytes)));
  } catch (error) {
    // The claim has changed meanwhile, and the next round reads it again.
    if (hasStatus(error, 409) || shutdown.aborted) return false;
    const message = `Failed to grow the volume to ${size} on node ${nodeName}: ${asFailure(error).explanation}`;
    recorder.record(subject, { type: "Warning", reason: PLUGIN_REASONS.notGrown, message });
    return false;
  }
  const message = `The volume is now ${size} on node ${nodeName}`;
  recorder.record(subject, { type: "Normal", reason: PLUGIN_REASONS.grown, message });
  return true;
}

async function grow(pv: IscsiPV, mount: Mount, signal: AbortSignal): Promise<void> {
  const device = await holdLun(pv, await deviceOf(mount));
  try {
    await waitForSize(device, pv.bytes, { waitMs: SIZE_WAIT_MS, signal });
    if (await rawDeviceOf(mount)) return;
    if (mount.flags.includes("ro")) {
      throw new Failure("Refused", "a read-only file system cannot grow", { fix: "Mount it for writing once." });
    }
    await growMounted(device, mount);
  } finally {
    await device.release();
  }
}
